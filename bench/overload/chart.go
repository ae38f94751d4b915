package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

const (
	panelWidth, panelHeight = 300.0, 80.0
	panelGap, rowHeight     = 55.0, 130.0
	chartTop                = 50.0
)

// colors follow the order of limiters.
var colors = []string{"#0072b2", "#999999", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9"}

var panels = []struct {
	title  string
	series func(result) []int
	log    bool
}{
	{"goodput, responses per second", func(r result) []int { return r.Timeline.Good }, false},
	{"p99 of served, ms", func(r result) []int { return r.Timeline.P99MS }, true},
	{"concurrency limit", func(r result) []int { return r.Timeline.Limit }, true},
}

// renderChart draws a row of timelines for each scenario.
func (rs results) renderChart() string {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0[1]f" height="%.0[2]f" viewBox="0 0 %.0[1]f %.0[2]f" font-family="sans-serif" font-size="10">`+"\n",
		panelGap+float64(len(panels))*(panelWidth+panelGap), chartTop+rowHeight*float64(len(scenarios)))
	b.WriteString(`<title>Goodput, latency and limit over time</title><rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, l := range limiters {
		x := panelGap + 110*float64(i)
		fmt.Fprintf(&b, `<path d="M%.0f 18h20" stroke="%s" stroke-width="3"/><text x="%.0f" y="22" font-size="12">%s</text>`+"\n", x, colors[i], x+25, l.name)
	}
	for row, s := range scenarios {
		y := chartTop + rowHeight*float64(row)
		fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" font-size="12"><tspan font-weight="bold">%s</tspan>: %s</text>`+"\n",
			panelGap, y, s.name, html.EscapeString(strings.ReplaceAll(s.description, "`", "")))
		for column := range panels {
			fmt.Fprintf(&b, `<g transform="translate(%.0f %.0f)">`, panelGap+float64(column)*(panelWidth+panelGap), y+18)
			rs.drawPanel(&b, s, column)
			b.WriteString("</g>\n")
		}
	}
	return b.String() + "</svg>\n"
}

func (rs results) drawPanel(b *strings.Builder, s scenario, column int) {
	panel := panels[column]
	start, end, top := 0.0, 1.0, 10.0
	for _, l := range limiters {
		if r, ok := rs[cell{s.name, l.name}]; ok {
			start, end = r.Timeline.StartSeconds, max(end, r.Seconds)
			top = max(top, float64(slices.Max(panel.series(r))))
		}
	}
	x := func(seconds float64) float64 { return (seconds - start) / (end - start) * panelWidth }
	y := func(v float64) float64 { return panelHeight * (1 - v/top) }
	title, bottom := panel.title, 0
	if panel.log {
		title, bottom = title+" (log scale)", 1
		y = func(v float64) float64 { return panelHeight * (1 - math.Log(v)/math.Log(top)) }
	}
	fmt.Fprintf(b, `<rect width="%.0f" height="%.0f" fill="#f6f6f6"/><path d="M%.0f 0v%.0f" stroke="#ccc"/><text y="-4">%s</text>`,
		panelWidth, panelHeight, x(0), panelHeight, title)
	fmt.Fprintf(b, `<g text-anchor="end"><text x="-4" y="8">%.0f</text><text x="-4" y="%.0f">%d</text>`, top, panelHeight, bottom)
	fmt.Fprintf(b, `<text x="%.0f" y="%.0f">0</text><text x="%.0f" y="%.0[2]f">%.0[4]f s</text></g>`, x(0)+3, panelHeight+11, panelWidth, end)

	// Spillway comes first in the list, and is drawn last, on top.
	for i, l := range slices.Backward(limiters) {
		r, ok := rs[cell{s.name, l.name}]
		if !ok {
			continue
		}
		var path strings.Builder
		command := "M"
		for n, v := range panel.series(r) {
			if panel.log && v == 0 {
				command = "M" // nothing served, or no limit
				continue
			}
			fmt.Fprintf(&path, "%s%.1f %.0f", command, x(start+(float64(n)+0.5)*sampleInterval.Seconds()), y(float64(v)))
			command = "L"
		}
		width := 1
		if l.name == spillwayName {
			width = 2
		}
		fmt.Fprintf(b, `<path d="%s" fill="none" stroke="%s" stroke-width="%d"/>`, path.String(), colors[i], width)
	}
}
