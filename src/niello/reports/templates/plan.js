"use strict";
const byId = (id) => document.getElementById(id);
const launches = [...document.querySelectorAll(".launch")];
const TOKENS = /(?<comment>(?:\/\/|#\s|;\s).*)|(?<value>%[\w.#]+)|(?<type>\b(?:(?:float|u?int|[fi])\d+|bool|index|ptr)\b)|(?<op>\b[a-z_]+\.[a-z_][\w.]*|(?<== )[a-z]\w*)/g;
const LONGEST_COLOURED = 200000;
let chosenStage = "signature";

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function coloured(text) {
  const pieces = document.createDocumentFragment();
  let end = 0;
  for (const match of text.slice(0, LONGEST_COLOURED).matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    pieces.append(text.slice(end, match.index), element("span", match[0], kind));
    end = match.index + match[0].length;
  }
  pieces.append(text.slice(end));
  return pieces;
}

function showListings(listings) {
  const shown = listings.find((listing) => listing.dataset.stage === chosenStage) ?? listings[0];
  const tabs = listings.map((listing) => {
    const tab = element("button", listing.dataset.stage, listing === shown ? "selected" : "");
    tab.onclick = () => {
      chosenStage = listing.dataset.stage;
      showListings(listings);
    };
    return tab;
  });
  byId("stages").replaceChildren(...tabs);
  byId("listing").replaceChildren(coloured(shown?.textContent ?? ""));
  byId("listing").scrollTo(0, 0);
}

function select(row) {
  const details = byId(`details-${row}`);
  byId("details").replaceChildren(details.content.cloneNode(true));
  showListings([...byId(`ir-${details.dataset.ir}`).content.children]);
  for (const each of document.querySelectorAll("[data-row], [data-from]")) {
    each.classList.toggle("selected", [each.dataset.row, each.dataset.from, each.dataset.to].includes(row));
  }
  for (const edge of document.querySelectorAll("path.selected")) edge.parentNode.append(edge); // On top.
}

function goTo(launch) {
  select(launch.dataset.row);
  launch.focus();
}

document.addEventListener("click", (event) => {
  const row = event.target.closest("[data-row]")?.dataset.row;
  if (row === "model") select(row);
  else if (row) goTo(launches.find((launch) => launch.dataset.row === row));
});

document.addEventListener("keydown", (event) => {
  const at = launches.indexOf(event.target);
  const next = at >= 0 && launches[at + { ArrowDown: 1, ArrowUp: -1, Enter: 0, " ": 0 }[event.key]];
  if (next) {
    event.preventDefault();
    goTo(next);
  }
});

const first = document.querySelector("[data-slowest]") ?? launches[0];
select(first?.dataset.row ?? "model");
if (first) {
  // Not scrollIntoView, which would also scroll a notebook around the page.
  const graph = document.querySelector(".graph");
  if (first.offsetTop > graph.clientHeight - 2 * first.offsetHeight) graph.scrollTop = first.offsetTop - graph.clientHeight / 2;
}
