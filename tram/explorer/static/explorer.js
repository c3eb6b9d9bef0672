// Each form's controls go to the server as one query string, which is also kept in the address.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const fields = (control) => all("input, select, textarea", control);
const isBox = (field) => field.type === "checkbox" || field.type === "radio";

function valuesOf(control) {
  const chosen = fields(control).filter((field) => !isBox(field) || field.checked);
  // A number field gives "" for what it cannot read, which must not pass for an empty one.
  return chosen.length ? chosen.map((field) => (field.validity.badInput ? "?" : field.value)) : [""];
}

function assign(control, values) {
  for (const field of fields(control)) {
    if (isBox(field)) field.checked = values.includes(field.value);
    else field.value = values[0];
  }
}

// The controls that count and are not at their defaults.
function queryOf(form) {
  const query = new URLSearchParams(form.dataset.fixed);
  for (const control of all(".control:not([data-when][hidden])", form)) {
    const values = valuesOf(control);
    if (JSON.stringify(values) === JSON.stringify(JSON.parse(control.dataset.default))) continue;
    for (const value of values) query.append(control.dataset.name, value);
  }
  return query;
}

function showWhatCounts() {
  const counting = new Map();
  for (const control of all(".control")) {
    if (control.dataset.when) {
      const [name, ...values] = JSON.parse(control.dataset.when);
      control.hidden = !values.includes(counting.get(name));
    }
    if (!control.hidden) counting.set(control.dataset.name, valuesOf(control)[0]);
  }
  for (const part of all("[data-views]")) part.hidden = !part.dataset.views.split(" ").includes(counting.get("view"));
  for (const slider of all(".slider")) slider.querySelector("output").textContent = valuesOf(slider)[0];
}

function send() {
  showWhatCounts();
  const parts = [];
  for (const form of all("form[data-input]")) {
    const query = queryOf(form).toString();
    Shiny.setInputValue(form.dataset.input, query);
    parts.push(parts.length ? query.slice(form.dataset.fixed.length) : query);
  }
  if (parts.length) history.replaceState(null, "", "?" + parts.join(""));
}

let pause;
function sendSoon(milliseconds) {
  showWhatCounts();
  clearTimeout(pause);
  pause = setTimeout(send, milliseconds);
}

async function upload(form) {
  const file = form.elements.file.files[0];
  if (!file) return;
  const report = form.querySelector(".message");
  const say = (text) => Object.assign(report, { textContent: text, hidden: false });
  if (file.size > Number(form.dataset.limit)) return say(form.dataset.tooLarge);
  const { encoding, decimal } = form.elements;
  const query = new URLSearchParams({ name: file.name, encoding: encoding.value, decimal: decimal.value });
  try {
    const answer = await (await fetch("upload?" + query, { method: "POST", body: file })).json();
    if (answer.problem) say(answer.problem);
    else location.assign("?" + new URLSearchParams({ page: "own", data: answer.data }));
  } catch {
    say("The file could not be sent. Check that the explorer is still running, and choose the file again.");
  }
}

function press(button) {
  const { tick, reset, copy, send: name } = button.dataset;
  if (name) return Shiny.setInputValue(name, true, { priority: "event" });
  if (copy !== undefined) return navigator.clipboard.writeText(button.nextElementSibling.textContent);
  if (tick) for (const box of fields(button.closest(".control"))) box.checked = tick === "all";
  if (reset !== undefined) {
    for (const control of all(".control", button.closest(".group"))) assign(control, JSON.parse(control.dataset.default));
  }
  send();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("button")) press(target);
  if (target.matches("input[type=file]")) target.value = ""; // so that a mended file can be chosen again
});
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("input", ({ target }) => target.closest("[data-input]") && sendSoon(350));
document.addEventListener("change", ({ target }) => (target.closest("#upload") ? upload(target.form) : sendSoon(20)));

// The way back to the user's table goes along to the other pages.
const table = new URLSearchParams(location.search).get("data");
for (const link of table ? all("nav a, .variants a, a.card") : []) link.href += "&" + new URLSearchParams({ data: table });

Shiny.addCustomMessageHandler("sliders", ({ used }) => {
  for (const control of all(".strip:not(.pins) .control")) control.hidden = !used.includes(control.dataset.name);
});
$(document).on("shiny:sessioninitialized", send);
$(document).on("shiny:disconnected", () => document.body.classList.add("stopped"));
showWhatCounts();
