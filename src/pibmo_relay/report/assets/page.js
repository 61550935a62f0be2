"use strict";
// Everything is readable without this script. It only hides and opens what is already there.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const form = byId("filters");
const fields = form.elements;
const threads = all(".thread");
const requests = all(".rows > [data-type]");

const FILTERS = ["text", "member", "site", "type"];

// In other scripts a mark makes another letter, as in バ and ハ.
const ACCENTS = /([\p{sc=Latin}\p{sc=Greek}\p{sc=Hebrew}\p{sc=Arabic}])\p{M}+/gu;
const fold = (text) => text.normalize("NFKD").replace(ACCENTS, "$1").normalize("NFC").toUpperCase();
const folded = new Map();

// A request's row has no body, so it stands for its message.
const messageOf = (item) => {
  const link = item.querySelector("a.subject");
  return link ? byId(link.hash.slice(1)) : item;
};

// What the sender wrote, and none of the page's own labels.
function holds(item, word) {
  if (!folded.has(item)) {
    const message = messageOf(item);
    const parts = all(".subject, .typed, .given", message).map((part) => part.textContent);
    folded.set(item, [fold([item.dataset.members, ...parts].join(" ")), fold(message.id.slice(2))]);
  }
  const [text, id] = folded.get(item);
  return text.includes(word) || (word.length >= 8 && id.startsWith(word));
}

function filter() {
  const words = fold(fields.text.value).split(/\s+/).filter(Boolean);
  const [member, site, type] = [fields.member.value, fields.site.value, fields.type.value];
  const lists = (names, wanted) => !wanted || names.split(" ").includes(wanted);
  const matches = (item) =>
    lists(item.dataset.members, member) &&
    lists(item.dataset.sites, site) &&
    (!type || item.dataset.type === type) &&
    words.every((word) => holds(item, word));

  for (const request of requests) request.hidden = !matches(request);
  for (const thread of threads) {
    const messages = all("article", thread);
    for (const message of messages) message.classList.toggle("context", !matches(message));
    thread.hidden = messages.every((message) => message.classList.contains("context"));
  }

  const left = (items) => items.filter((item) => !item.hidden).length;
  const active = Boolean(words.length || member || site || type);
  byId("clear").hidden = !active;
  byId("tally").value = active
    ? `${left(requests)} of ${requests.length} requests, ${left(threads)} of ${threads.length} threads`
    : "";
  const chosen = [
    words.length && `“${fields.text.value.trim()}”`,
    member && `member ${member}`,
    site && (site === "." ? "this site" : `site ${site}`),
    type && `type ${type}`,
  ].filter(Boolean);
  for (const label of all(".filtered")) {
    const section = label.closest("section");
    const shown = left(all("li[data-type], .thread", section));
    label.hidden = !active;
    label.textContent = `${shown} shown, filtered by ${chosen.join(", ")}`;
    section.querySelector(".empty").hidden = shown > 0;
  }
  byId("everything")?.toggleAttribute("hidden", active);
  for (const button of all("[data-member]")) {
    button.setAttribute("aria-pressed", button.dataset.member === member);
  }
}

function choose(values = {}) {
  for (const name of FILTERS) fields[name].value = values[name] ?? "";
  filter();
}

// The browser does the scrolling, so that Back returns to where the reader was.
function reveal(hash) {
  const message = hash.startsWith("#m-") && byId(hash.slice(1));
  if (!message) return null;
  const thread = message.closest(".thread");
  if (thread.hidden) choose();
  thread.open = true;
  return message;
}

function step(by) {
  const visible = threads.filter((thread) => !thread.hidden);
  const here = visible.indexOf(document.activeElement.closest(".thread"));
  visible[here < 0 ? 0 : here + by]?.querySelector("summary").focus();
}

for (const event of ["input", "change"]) form.addEventListener(event, filter);
form.addEventListener("reset", () => choose());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  step(0);
});

for (const button of all("[data-member]")) {
  button.addEventListener("click", () => {
    const { member } = button.dataset;
    if (![...fields.member.options].some((option) => option.value === member)) {
      fields.member.add(new Option(member));
    }
    fields.member.value = fields.member.value === member ? "" : member;
    filter();
  });
}

for (const link of all("a.subject")) {
  link.addEventListener("click", () => {
    history.replaceState(Object.fromEntries(new FormData(form)), "");
    // Following a link to where we are would replace this entry, and leave no way back.
    if (link.hash === location.hash) history.pushState(null, "");
    reveal(link.hash);
  });
}

addEventListener("popstate", ({ state }) => (state ? choose(state) : reveal(location.hash)));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("#filters :is(input, select)");
  if (event.key === "Escape") choose();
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
reveal(location.hash)?.scrollIntoView();
