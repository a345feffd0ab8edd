"use strict";
(() => {
	const WIDTH = 500, HEIGHT = 150, TOP = 22, BOTTOM = 128, MARGIN = 22, BINS = 48, TICKS = 6;
	const search = document.getElementById("search");

	function add(parent, tag, attributes, text = "") {
		const element = document.createElementNS("http://www.w3.org/2000/svg", tag);

		for (const [name, value] of Object.entries(attributes))
			element.setAttribute(name, value);
		element.textContent = text;
		return parent.appendChild(element);
	}

	function format(value, unit) {
		const suffixes = unit === "ns" ? ["ns", "us", "ms", "s"] : ["", "k", "M", "G", "T"];
		const limit = unit === "ns" ? 999.5 : 9999.5;
		let step = 0;

		for (; value >= (step ? 999.5 : limit) && step < suffixes.length - 1; step++)
			value /= 1000;
		value = value >= 100 ? Math.round(value) : Number(value.toPrecision(3));
		return value + suffixes[step] + (unit && unit !== "ns" ? " " + unit : "");
	}

	function evenTicks(low, high, least) {
		const decade = 10 ** Math.floor(Math.log10((high - low) / TICKS));
		const fits = (step) => (high - low) / step <= TICKS;
		const step = Math.max(least, [1, 2, 5, 10].map((n) => n * decade).find(fits));
		const first = Math.ceil(low / step);

		return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
	}

	function ratioTicks(low, high) {
		const rungs = high / low < 300 ? [1, 2, 5] : [1];
		const ticks = [];

		for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++)
			ticks.push(...rungs.map((rung) => rung * 10 ** power));
		return ticks.filter((tick) => tick >= low && tick <= high);
	}

	// A bin for each of a few whole numbers; else even bins, or even ratios over a wide range.
	// place() is in bins from the left edge.
	function axisFor(values) {
		const low = Math.min(...values), high = Math.max(...values);

		if (values.every(Number.isInteger) && high - low < BINS) {
			const first = Math.max(0, low - 4), count = high + 5 - first;
			const ticks = evenTicks(first, high + 4, 1);

			return { count, ticks, exact: true, place: (v) => v - first + 0.5, edge: (i) => first + i };
		}
		const wide = high > 8 * low;
		const least = Math.min(...values.filter((v) => v > 0)) * 0.6;
		const to = wide ? (v) => Math.log(Math.max(v, least)) : (v) => v;
		const from = wide ? Math.exp : (v) => v;
		// Bins narrower than the buckets would show gaps that the values do not have.
		const step = Math.max((to(high) - to(low)) / (BINS - 1), wide ? 0 : high / 60);
		const place = (v) => (to(v) - to(low)) / step;
		const edge = (i) => (i ? from(to(low) + i * step) : low);
		const count = Math.floor(place(high)) + 1;
		const ticks = wide ? ratioTicks(Math.max(low, least), edge(count)) : evenTicks(low, edge(count), 0);

		return { count, place, edge, ticks: wide && !low ? [0, ...ticks] : ticks };
	}

	function drawAxis(svg, axis, width, unit) {
		add(svg, "line", { x1: MARGIN, x2: WIDTH - MARGIN, y1: BOTTOM, y2: BOTTOM });
		for (const tick of axis.ticks) {
			const x = MARGIN + axis.place(tick) * width;

			add(svg, "line", { x1: x, x2: x, y1: BOTTOM, y2: BOTTOM + 4 });
			add(svg, "text", { x, y: BOTTOM + 16, "text-anchor": "middle" }, format(tick, unit));
		}
	}

	function drawLegend(figure, svg, series, zoomed) {
		const hint = zoomed ? "show all" : "click a bar to zoom";
		const text = add(svg, "text", { x: WIDTH - MARGIN, y: 12, "text-anchor": "end" }, hint);

		if (zoomed) {
			text.classList.add("reset");
			text.addEventListener("click", () => draw(figure));
		}
		if (series.length > 1)
			series.forEach(({ name }, i) => add(svg, "text", { x: MARGIN + 50 * i, y: 12, class: name }, "\u25a0 " + name));
	}

	function draw(figure, low = -Infinity, high = Infinity) {
		const unit = figure.dataset.unit;
		const series = ["old", "new"].filter((name) => figure.dataset[name]).map((name) => {
			const all = JSON.parse(figure.dataset[name]);
			const total = all.reduce((sum, [, spans]) => sum + spans, 0);
			return { name, total, buckets: all.filter(([v]) => v >= low && v <= high) };
		});
		const axis = axisFor(series.flatMap(({ buckets }) => buckets.map(([v]) => v)));
		const width = (WIDTH - 2 * MARGIN) / axis.count;
		const barWidth = (0.88 * width) / series.length;

		for (const one of series) {
			one.bins = new Array(axis.count).fill(0);
			for (const [value, spans] of one.buckets)
				one.bins[Math.floor(axis.place(value))] += spans;
		}
		const tallest = Math.max(...series.map(({ bins, total }) => Math.max(...bins) / total));

		figure.querySelector("svg")?.remove();
		const svg = add(figure, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
		drawAxis(svg, axis, width, unit);
		drawLegend(figure, svg, series, low > -Infinity);
		for (let i = 0; i < axis.count; i++) {
			const filled = series.filter(({ bins }) => bins[i]);
			const range = format(axis.edge(i), unit) + (axis.exact ? "" : " to " + format(axis.edge(i + 1), unit));
			const counts = filled.map(({ name, bins }) => `${bins[i]} ${series.length > 1 ? name + " " : ""}spans`);

			for (const one of filled) {
				const height = Math.max(2, ((BOTTOM - TOP) * one.bins[i]) / one.total / tallest);
				const x = MARGIN + (i + 0.06) * width + series.indexOf(one) * barWidth;

				add(svg, "rect", { class: one.name, x, y: BOTTOM - height, width: barWidth, height });
			}
			if (!filled.length)
				continue;
			const bin = add(svg, "rect", { class: "bin", x: MARGIN + i * width, y: TOP, width, height: BOTTOM - TOP });
			add(bin, "title", {}, `${range}: ${counts.join(", ")}`);
			bin.addEventListener("click", () => draw(figure, axis.edge(Math.max(0, i - 3)), axis.edge(i + 4)));
		}
	}

	// The rows of a tree are in order, each after its caller. One shows if all its callers are open.
	function makeFoldable(table) {
		const rows = [...table.querySelectorAll("tr[data-depth]")];
		const depths = rows.map((row) => Number(row.dataset.depth));

		function fold() {
			let closedAt = Infinity;

			rows.forEach((row, i) => {
				if (!row.classList.toggle("folded", depths[i] > closedAt))
					closedAt = row.classList.contains("open") ? Infinity : depths[i];
			});
		}

		// With Shift, all that is below it too.
		function toggle(i, event) {
			const open = rows[i].classList.toggle("open");

			for (let below = i + 1; event.shiftKey && depths[below] > depths[i]; below++)
				rows[below].classList.toggle("open", open);
			fold();
		}

		rows.forEach((row, i) => {
			if (!row.classList.toggle("caller", depths[i + 1] > depths[i]))
				return;
			row.cells[0].tabIndex = 0;
			row.cells[0].addEventListener("click", (event) => toggle(i, event));
			row.cells[0].addEventListener("keydown", (event) => event.key === "Enter" && toggle(i, event));
		});
		fold();
	}

	function showCallersOfMatches(rows) {
		let wanted = -1;

		for (const row of [...rows].reverse())
			if (!row.hidden || Number(row.dataset.depth) < wanted) {
				row.hidden = false;
				wanted = Number(row.dataset.depth);
			}
	}

	// A section stays whole if its title matches, and otherwise keeps the rows that do.
	function filter() {
		const has = (element) => element.textContent.toLowerCase().includes(search.value.trim().toLowerCase());

		document.body.classList.toggle("searching", search.value.trim() !== "");
		for (const section of document.querySelectorAll("details")) {
			const titled = has(section.querySelector("h2"));
			const items = [...section.querySelectorAll("tr + tr, figure")];

			for (const item of items)
				item.hidden = !titled && !has(item.firstElementChild);
			showCallersOfMatches(section.querySelectorAll("tr[data-depth]"));
			section.hidden = !titled && items.every((item) => item.hidden);
		}
	}

	for (const section of document.querySelectorAll("details")) {
		const drawAll = () => section.open && section.querySelectorAll("figure").forEach((figure) => figure.querySelector("svg") || draw(figure));

		drawAll();
		section.addEventListener("toggle", drawAll);
	}
	document.querySelectorAll(".calls table").forEach(makeFoldable);
	search.addEventListener("input", filter);
	window.addEventListener("keydown", (event) => {
		if (event.key === "/" && event.target !== search) {
			event.preventDefault();
			search.focus();
		}
	});
})();
