# R's design matrices for chosen and for random formulas. Each column is kept as its product with `probe`.
library(splines)
set.seed(1)
options(contrasts = c("contr.treatment", "contr.treatment"))
n <- 60
d <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 1, 9), 2), k = sample(1:4, n, TRUE),
  f = sample(c("a", "b", "c"), n, TRUE), g = sample(c("u", "v"), n, TRUE), b = runif(n) < 0.5
)
probe <- round(rnorm(n), 3)

chosen <- c(
  ".", ". - z", ".^2", "(x + f + g)^2", "(x + f + g)^3 - x:f", "f/x", "f/g", "(f + g)/x", "x %in% f", "f + g %in% f",
  "g:f + f", "x:f + z", "I(x^2)", "I(-x^2)", "I(2^-x)", "I(z %% 2)", "I(2 * z %/% 2)", "I(x > 0 & z < 5 | k == 1)",
  "I(!b)", "I(!x > 0)", "I(f == 'a')", "I(f %in% c('a', 'c'))", "I(k %in% 2:3)", "log(z)", "log(z, 3)", "log2(z)",
  "log10(z)", "log1p(z)", "sqrt(z)", "exp(x)", "abs(x)", "round(z)", "ceiling(x)", "pmin(x, 0)", "pmax(x, z - 5)",
  "factor(k)", "as.factor(k)", "ordered(k)", "factor(f, levels = c('c', 'a', 'b'))", "factor(k, levels = 4:1)",
  "factor(k, labels = c('p', 'q', 'r', 's'))", "factor(k, levels = 1:4, labels = c('p', 'q', 'p', 'r'))",
  "factor(x > 0)", "relevel(factor(f), ref = 'b')", "interaction(f, g)", "as.numeric(factor(f))", "as.integer(z)",
  "ifelse(x > 0, z, 0)", "ifelse(x > 0, 'p', 'n')", "cut(z, 3)", "cut(z, c(0, 2.5, 5, Inf))",
  "cut(k, c(1, 2, 4), include.lowest = TRUE)", "cut(k, c(1, 3, 4), right = FALSE, include.lowest = TRUE)",
  "cut(z, quantile(z), include.lowest = TRUE)", "cut(z, seq(0, 10, by = 5), labels = c('lo', 'hi'))",
  "cut(z, 3, labels = FALSE)", "scale(x)", "scale(z, center = FALSE)", "scale(z, scale = FALSE)", "scale(z, 2, 3)",
  "I((z - mean(z)) / sd(z))", "I(z > median(z))", "I(z / max(z))", "poly(z, 3)", "poly(x, 2, raw = TRUE)",
  "poly(x, degree = 2):f", "I(poly(z, 2) * x)", "cbind(x, z)", "ns(z)", "ns(z, 2)", "splines::ns(z, df = 5)",
  "ns(z, knots = c(3, 6))", "ns(z, df = 3, Boundary.knots = c(2, 8))", "ns(z, df = 4, intercept = TRUE)", "bs(z)",
  "bs(z, df = 6)", "bs(z, degree = 1, knots = 5)", "bs(z, df = 4, degree = 2, Boundary.knots = c(0, 10))",
  "C(factor(k), contr.poly)", "C(factor(f), contr.sum)", "C(factor(k), contr.helmert)", "C(factor(f), contr.SAS)",
  "C(factor(k), contr.sum) * g", "0 + f", "f - 1", "-1 + x + f + g", "0 + f:x", "0 + f * g", "0 + b"
)
random <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(c("x", "z", "f", "g", "b", "factor(k)", "poly(z, 2)"), 1))
  sides <- c(random(depth - 1), random(depth - 1))
  shape <- sample(c("%s + %s", "(%s + %s)", "%s:%s", "%s * %s", "(%s)/(%s)", "(x + f + %s + %s)^2"), 1,
                  prob = c(3, 3, 3, 2, 1, 0.3))
  sprintf(shape, sides[1], sides[2])
}
generated <- replicate(300, paste0(sample(c("", "0 + "), 1, prob = c(3, 1)), random(sample(1:3, 1))))

lines <- character()
for (terms in unique(c(chosen, generated))) {
  m <- model.matrix(as.formula(paste("~", terms)), d)
  # In 0 + z + z:f, R adds a column that is aliased. We leave it out, so such designs are not compared.
  if (startsWith(terms, "0 +") && qr(m)$rank < ncol(m)) next
  m <- m[, colnames(m) != "(Intercept)", drop = FALSE]
  if (ncol(m) <= 30) lines <- c(lines, sprintf('"%s": [%s]', terms, toString(signif(probe %*% m, 9))))
}
as_json <- function(v) if (is.character(v)) sprintf('"%s"', v) else tolower(v)
columns <- sprintf('"%s": [%s]', names(d), sapply(d, function(v) toString(as_json(v))))
writeLines(sprintf('{"data": {\n%s\n},\n"probe": [%s],\n"designs": {\n%s\n}}', paste(columns, collapse = ",\n"),
                   toString(probe), paste(lines, collapse = ",\n")), "model_matrix.json")
