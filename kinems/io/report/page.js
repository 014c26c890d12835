const player = document.getElementById("player");
if (player) {
  const slider = player.querySelector("input");
  const button = player.querySelector("button");
  const count = Number(slider.max) + 1;
  let timer = null;

  const show = () => {
    for (const part of document.querySelectorAll("[data-frame]")) {
      part.style.display = part.dataset.frame === slider.value ? "inline" : "none";
    }
  };
  const advance = () => {
    slider.value = (Number(slider.value) + 1) % count;
    show();
  };
  slider.addEventListener("input", show);
  button.addEventListener("click", () => {
    clearInterval(timer);
    timer = timer ? null : setInterval(advance, Math.min(500, Math.max(60, 6000 / count)));
    button.textContent = timer ? "Pause" : "Play";
  });
  show();
}
