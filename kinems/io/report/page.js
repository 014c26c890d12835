const SIDE = 300; // of a figure's square, as in figures/axes.py
const byId = id => document.getElementById(id);
const numbers = words => words.split(" ").map(Number);

// The player

if (byId("player")) {
  const slider = byId("player").querySelector("input");
  const count = Number(slider.max) + 1;
  let timer = null;

  const show = () => {
    for (const part of document.querySelectorAll("[data-frame]")) {
      part.style.display = part.dataset.frame === slider.value ? "inline" : "none";
    }
  };
  const step = frames => {
    slider.value = (Number(slider.value) + frames + count) % count;
    show();
  };
  const play = on => {
    clearInterval(timer);
    timer = on ? setInterval(step, Math.min(500, Math.max(60, 6000 / count)), 1) : null;
    byId("play").textContent = on ? "Pause" : "Play";
  };
  slider.addEventListener("input", show);
  byId("play").onclick = () => play(!timer);
  byId("previous").onclick = () => (play(false), step(-1));
  byId("next").onclick = () => (play(false), step(1));
  // After Back, a browser puts the slider where it was, later than this script runs and without an event.
  addEventListener("pageshow", () => setTimeout(show));
  show();
}

// Zooming. A view is the left edge, top edge and side of a square, in pixels. All pictures move alike.

const skies = [...document.querySelectorAll(".sky")];
const viewOf = sky => numbers(sky.getAttribute("viewBox")).slice(0, 3);
const openings = new Map(skies.map(sky => [sky, viewOf(sky)]));

function ticks(start, end) {
  const [low, high] = [Math.min(start, end), Math.max(start, end)];
  const decade = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = decade * [1, 2, 5, 10].find(factor => (high - low) / decade / factor <= 6.5);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) {
    found.push([((n * step - start) / (end - start)) * SIDE, Number((n * step).toPrecision(6))]);
  }
  return found;
}

function look(change) {
  for (const sky of skies) {
    const [left, top, side] = change(sky);
    const [east, north, cell] = numbers(sky.dataset.origin);
    sky.setAttribute("viewBox", [left, top, side, side].join(" "));
    for (const beam of sky.querySelectorAll(".beam")) {
      beam.setAttribute("transform", `translate(${left} ${top + side})`);
    }
    const across = ticks(east - left * cell, east - (left + side) * cell).map(
      ([x, value]) => `<path stroke="black" d="M${x} ${SIDE}v4"/><text x="${x}" y="${SIDE + 16}">${value}</text>`);
    const down = ticks(north - top * cell, north - (top + side) * cell).map(
      ([y, value]) => `<path stroke="black" d="M0 ${y}h-4"/><text text-anchor="end" x="-6" y="${y + 4}">${value}</text>`);
    sky.parentNode.querySelector(".scales").innerHTML = [...across, ...down].join("");
  }
}

function whole(sky) {
  const [width, height] = numbers(sky.dataset.shape);
  const side = Math.max(width, height);
  return [(width - side) / 2, (height - side) / 2, side];
}

// x and y give the point that stays in place, as shares of the picture's side.
const zoom = (factor, x = 0.5, y = 0.5) => look(sky => {
  const [left, top, side] = viewOf(sky);
  const next = Math.max(4, side / factor);
  return next >= whole(sky)[2] ? whole(sky) : [left + x * (side - next), top + y * (side - next), next];
});

byId("in").onclick = () => zoom(2);
byId("out").onclick = () => zoom(0.5);
byId("source").onclick = () => look(sky => openings.get(sky));
byId("whole").onclick = () => look(whole);
for (const sky of skies) {
  const frame = () => sky.parentNode.querySelector("rect").getBoundingClientRect();
  sky.ondblclick = event => {
    const box = frame();
    zoom(2, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  };
  sky.onpointermove = event => {
    if (event.buttons !== 1) return;
    const { width } = frame();
    look(one => {
      const [left, top, side] = viewOf(one);
      return [left - (event.movementX * side) / width, top - (event.movementY * side) / width, side];
    });
  };
}

// The command

byId("copy").onclick = async () => {
  getSelection().selectAllChildren(byId("command"));
  await navigator.clipboard.writeText(byId("command").textContent);
  byId("copy").textContent = "Copied";
};
