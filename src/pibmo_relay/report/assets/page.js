"use strict";
// Everything is readable without this script. It only hides and opens what is already there.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const form = byId("filters");
const fields = form.elements;
const threads = all(".thread");
const requests = all(".requests > [data-type]");

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const folded = new Map();

// A request's row has no body, so it is also found by the words of its message.
function textOf(item) {
  if (!folded.has(item)) {
    const link = item.matches("li") && item.querySelector("a");
    const message = link ? byId(link.hash.slice(1)).textContent : item.id;
    folded.set(item, fold(`${item.textContent} ${message}`));
  }
  return folded.get(item);
}

function filter() {
  const words = fold(fields.text.value).split(/\s+/).filter(Boolean);
  const [member, site, type] = [fields.member.value, fields.site.value, fields.type.value];
  const lists = (names, wanted) => !wanted || names.split(" ").includes(wanted);
  const matches = (item) =>
    lists(item.dataset.members, member) &&
    lists(item.dataset.sites, site) &&
    (!type || item.dataset.type === type) &&
    words.every((word) => textOf(item).includes(word));

  for (const request of requests) request.hidden = !matches(request);
  for (const thread of threads) {
    const messages = all("article", thread);
    for (const message of messages) message.classList.toggle("context", !matches(message));
    thread.hidden = messages.every((message) => message.classList.contains("context"));
  }

  const left = (items) => items.filter((item) => !item.hidden).length;
  const active = Boolean(words.length || member || site || type);
  document.querySelector(".requests > .empty").hidden = left(requests) > 0;
  document.querySelector(".threads .empty").hidden = left(threads) > 0;
  byId("clear").hidden = !active;
  byId("matches").value = active
    ? `${left(requests)} of ${requests.length} requests, ${left(threads)} of ${threads.length} threads`
    : "";
  for (const button of all("[data-member]")) {
    button.setAttribute("aria-pressed", button.dataset.member === member);
  }
}

function clear() {
  for (const name of ["text", "member", "site", "type"]) fields[name].value = "";
  filter();
}

function reveal(hash) {
  const message = hash.startsWith("#m-") && byId(hash.slice(1));
  if (!message) return;
  const thread = message.closest(".thread");
  if (thread.hidden) clear();
  thread.open = true;
  message.focus();
  message.scrollIntoView();
}

function step(by) {
  const visible = threads.filter((thread) => !thread.hidden);
  const here = visible.indexOf(document.activeElement.closest(".thread"));
  visible[here < 0 ? 0 : here + by]?.querySelector("summary").focus();
}

form.addEventListener("input", filter);
form.addEventListener("reset", clear);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  step(0);
});

document.addEventListener("click", ({ target }) => {
  const { member } = target.dataset;
  if (member) {
    if (![...fields.member.options].some((option) => option.value === member)) {
      fields.member.add(new Option(member));
    }
    fields.member.value = fields.member.value === member ? "" : member;
    filter();
  } else if (target.matches("a.subject")) {
    reveal(target.hash);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, select");
  if (event.key === "Escape") clear();
  else if (typing) return;
  else if (event.key === "/") fields.text.focus();
  else if (event.key === "j") step(1);
  else if (event.key === "k") step(-1);
  else return;
  event.preventDefault();
});

byId("expand").addEventListener("click", ({ target }) => {
  const open = target.textContent === "Open all";
  for (const thread of threads) thread.open = open && !thread.hidden;
  target.textContent = open ? "Close all" : "Open all";
});

byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
});

for (const id of ["filters", "theme", "expand"]) byId(id).hidden = false;
filter();
reveal(location.hash);
