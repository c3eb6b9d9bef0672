# R's results for the models that the vignettes of tram and cotram describe; the counts are quine's.
suppressMessages({library(tram); library(cotram); library(survival)})
data("GBSG2", package = "TH.data"); data("wine", package = "ordinal"); data("quine", package = "MASS")
boston <- transform(read.csv("data/boston.csv"), chas = factor(chas))
boston$y <- with(boston, Surv(cmedv, cmedv < 50))
others <- "crim + zn + indus + nox + rm + age + dis + rad + tax + ptratio + b + lstat"
# Standardised columns help the optimisers; the coefficients are converted back below.
columns <- strsplit(others, " + ", fixed = TRUE)[[1]]
spread <- sapply(boston[columns], sd)
boston[columns] <- scale(boston[columns])
f <- function(text) as.formula(sub("OTHERS", others, text))
vague <- wine$judge == 9
rated <- function(k) ordered(k, levels = 1:5)
k <- as.integer(wine$rating)
wine$range <- R(rated(ifelse(vague, NA, k)), cleft = rated(ifelse(vague, pmax(k - 1, 1), NA)),
                cright = rated(ifelse(vague, pmin(k + 1, 5), NA)))
GBSG2$int <- 1
counts <- function(method) cotram(Days ~ Eth + Sex + Age + Lrn, data = quine, method = method, prob = c(0, 0.9))

fits <- list(
  "lm" = Lm(f("cmedv ~ chas + OTHERS"), data = boston),
  "lm-censored" = Lm(f("y ~ chas + OTHERS"), data = boston),
  "lm-strata" = Lm(f("y | 0 + chas ~ OTHERS"), data = boston),
  "lm-varying" = Lm(f("y | 0 + chas + OTHERS ~ 0"), data = boston),
  "boxcox-marginal" = BoxCox(y ~ 1, data = boston),
  "boxcox" = BoxCox(f("y ~ chas + OTHERS"), data = boston),
  "boxcox-strata" = BoxCox(f("y | 0 + chas ~ OTHERS"), data = boston),
  "colr-strata" = Colr(f("y | 0 + chas ~ OTHERS"), data = boston),
  "weibull" = Survreg(Surv(time, cens) ~ horTh, data = GBSG2),
  "weibull-strata" = Survreg(Surv(time, cens) | 0 + horTh ~ 1, data = GBSG2),
  "cox" = Coxph(Surv(time, cens) ~ horTh, data = GBSG2),
  "cox-strata" = Coxph(Surv(time, cens) | 0 + horTh ~ 1, data = GBSG2),
  "cox-fixed" = Coxph(Surv(time, cens) ~ int + horTh, data = GBSG2, fixed = c(int = 0)),
  "polr" = Polr(rating ~ temp + contact, data = wine),
  "polr-strata" = Polr(rating | 1 + contact ~ temp, data = wine),
  "probit-strata" = Polr(rating | 1 + contact ~ temp, data = wine, method = "probit"),
  "probit-ranges" = Polr(range | contact ~ temp, data = wine, method = "probit"),
  "cotram-cloglog" = counts("cloglog"), "cotram-logit" = counts("logit"),
  "cotram-loglog" = counts("loglog"), "cotram-probit" = counts("probit"),
  "colr-varying" = Colr(f("cmedv | chas + OTHERS ~ 0"), data = boston, order = 2)
)
lines <- sapply(fits, function(m) {
  beta <- coef(m)[names(coef(m)) != "int"]
  se <- if (length(beta)) sqrt(diag(vcov(m)))[names(beta)] else numeric()
  unit <- ifelse(names(beta) %in% columns, spread[names(beta)], 1)
  sprintf('{"llf": %.5f, "n_params": %d, "params": [%s], "bse": [%s]}', logLik(m), attr(logLik(m), "df"),
          toString(signif(as.numeric(beta) / unit, 6)), toString(signif(se / unit, 6)))
})
# R stops short on this model, so optim() maximises its likelihood before the two slopes are compared.
m <- as.mlt(fits[["lm-strata"]])
best <- optim(coef(m), function(p) if (min(p[c(2, 4)]) > 0) -c(logLik(m, parm = p)) else 1e10, method = "BFGS",
              hessian = TRUE, control = list(reltol = 1e-14, maxit = 1000, ndeps = rep(1e-5, 16)))
k <- c(0, 1, 0, -1, rep(0, 12))
lines["equal-spreads"] <- sprintf('{"estimate": %.6f, "z": %.4f}', k %*% best$par,
                                  k %*% best$par / sqrt(k %*% solve(best$hessian, k)))
writeLines(c("{", paste(sprintf('"%s": %s', names(lines), lines), collapse = ",\n"), "}"), "vignettes.json")
