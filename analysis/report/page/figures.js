// Draws each figure from the JSON beside it, and filters tables.
"use strict";

function plotOptions(filename) {
  return {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { format: "svg", filename },
  };
}

function cellOf(point) {
  const cell = [point.customdata].flat()[0];
  return Number.isInteger(cell) ? cell : null;
}

async function drawFigure(box) {
  const { data, layout } = JSON.parse(box.nextElementSibling.textContent);
  await Plotly.newPlot(box, data, layout, plotOptions(box.closest("section").id));
  if (box.dataset.prefix === undefined) return;
  box.on("plotly_hover", ({ points }) => box.classList.toggle("linked", cellOf(points[0]) !== null));
  box.on("plotly_unhover", () => box.classList.remove("linked"));
  box.on("plotly_click", ({ points }) => {
    const cell = cellOf(points[0]);
    if (cell !== null) location.hash = `${box.dataset.prefix}cell-${cell}`;
  });
}

for (const box of document.querySelectorAll(".figure")) {
  // A task each, so that the page scrolls while it draws and one failure spares the others.
  setTimeout(() => drawFigure(box));
}

for (const filter of document.querySelectorAll(".filter")) {
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const row of filter.nextElementSibling.querySelectorAll("tbody tr")) {
      const text = [...row.cells].map((field) => field.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
}
