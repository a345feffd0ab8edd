"use strict";
(() => {
	const byId = (id) => document.getElementById(id);
	const search = byId("search");
	const EPSILON = 1e-5;
	const THIN_PERCENT = 1.5;

	// Callers come before their callees, and siblings from left to right.
	const frames = Array.from(document.querySelectorAll(".frame"), (element) => ({
		element,
		name: element.querySelector("text").textContent,
		x: parseFloat(element.getAttribute("x")),
		y: parseFloat(element.getAttribute("y")),
		width: parseFloat(element.getAttribute("width")),
	}));
	const frameOf = new Map(frames.map((frame) => [frame.element, frame]));
	const frameAt = (event) => frameOf.get(event.target.closest(".frame"));
	const holds = (outer, inner) =>
		outer.y >= inner.y &&
		outer.x <= inner.x + EPSILON &&
		outer.x + outer.width >= inner.x + inner.width - EPSILON;

	function zoom(target) {
		for (const frame of frames) {
			const inside = holds(target, frame);
			const outer = !inside && holds(frame, target);
			const x = inside ? (100 * (frame.x - target.x)) / target.width : 0;
			const width = inside ? (100 * frame.width) / target.width : 100;

			frame.element.classList.toggle("hidden", !inside && !outer);
			frame.element.classList.toggle("outer", outer);
			frame.element.classList.toggle("thin", width < THIN_PERCENT);
			frame.element.setAttribute("x", x + "%");
			frame.element.setAttribute("width", width + "%");
		}
	}

	// Names are full of ( * and [, so a term is tried as plain text as well as a pattern.
	function matcher(term) {
		const plain = (name) => name.toLowerCase().includes(term.toLowerCase());

		try {
			const pattern = new RegExp(term, "i");
			return (name) => plain(name) || pattern.test(name);
		} catch {
			return plain;
		}
	}

	function highlight() {
		const matches = matcher(search.value);
		let covered = 0;
		let end = 0;

		for (const frame of frames) {
			const hit = search.value !== "" && frame !== frames[0] && matches(frame.name);

			frame.element.classList.toggle("match", hit);
			if (hit && frame.x >= end - EPSILON) {
				covered += frame.width;
				end = frame.x + frame.width;
			}
		}
		byId("matched").textContent = search.value ? `Matched ${covered.toFixed(1)}%` : "";
	}

	byId("frames").addEventListener("click", (event) => frameAt(event) && zoom(frameAt(event)));
	byId("frames").addEventListener("mouseover", (event) => {
		const frame = frameAt(event) ?? frames[0];

		byId("details").textContent = frame.element.querySelector("title").textContent;
	});
	search.addEventListener("input", highlight);
	window.addEventListener("keydown", (event) => {
		const find = event.key === "f" && (event.ctrlKey || event.metaKey);

		if (event.key === "Escape") {
			search.value = "";
			highlight();
			zoom(frames[0]);
		} else if (find || (event.key === "/" && event.target !== search)) {
			event.preventDefault();
			search.focus();
		}
	});
	search.value = new URLSearchParams(location.search).get("s") ?? "";
	highlight();
})();
