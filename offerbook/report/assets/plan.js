// Lights the links into the task under the pointer or the focus.
const graph = document.getElementById("graph");
for (const kind of ["pointerover", "focusin"]) {
  graph.addEventListener(kind, ({ target }) => {
    graph.querySelector(".lit")?.classList.remove("lit");
    const links = document.getElementById(target.closest("[data-links]")?.dataset.links);
    links?.classList.add("lit");
    links?.parentNode.append(links); // on top of the others
  });
}
// Not every browser unfolds what a link leads into.
graph.addEventListener("click", ({ target }) => {
  if (target.closest("a")) document.getElementById("task-list").open = true;
});
graph.scrollLeft = graph.querySelector("rect").x.baseVal.value - graph.clientWidth / 4;
