// Fits each patient on one sheet of paper, and shows that the charts are being read.
"use strict";

const PAGE_PIXELS = (252 / 25.4) * 96; // what the margins leave of Letter, which is shorter than A4
const SIZES_PT = [10, 9.5, 9, 8.5, 8, 7.5, 7];

function fitToPaper() {
  const paper = document.getElementById("paper");
  paper.media = "all";
  let tooLong = [...document.querySelectorAll("article.sheet")];
  for (const dropsTables of [false, true]) {
    for (const size of SIZES_PT) {
      for (const sheet of tooLong) {
        sheet.classList.toggle("crowded", dropsTables);
        sheet.style.setProperty("--type", `${size}pt`);
      }
      tooLong = tooLong.filter((sheet) => sheet.offsetHeight > PAGE_PIXELS);
    }
  }
  paper.media = "print";
}

const reading = document.getElementById("reading");
if (reading) {
  reading.closest("form").addEventListener("submit", () => (reading.hidden = false));
  addEventListener("pageshow", () => (reading.hidden = true));
} else if (document.getElementById("paper")) {
  addEventListener("beforeprint", fitToPaper);
  document.getElementById("print").addEventListener("click", () => print());
}
