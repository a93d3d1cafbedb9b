//go:build linux

package main

import (
	"fmt"
	"html"
	"os"
	"strings"
)

// drawChart writes an SVG with a bar to each median and a line on to each p99.
func drawChart(path string, all []*series) error {
	const left, width, row, top = 230.0, 400.0, 30.0, 44.0
	longest := 0.0
	for _, s := range all {
		longest = max(longest, s.p99())
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="760" height="%g" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Milliseconds for one command: median (bar) and p99 (line)</text>
`, top+row*float64(len(all))+8)
	for i, s := range all {
		y, median, p99, colour := top+row*float64(i), s.median()/longest*width, s.p99()/longest*width, "#9aa3ad"
		if strings.HasPrefix(s.name, "Airlock") {
			colour = "#1f6feb"
		}
		fmt.Fprintf(&svg, `<text x="%g" y="%g" text-anchor="end">%s</text><rect x="%g" y="%g" width="%.1f" height="18" fill="%s"/>`+
			`<path d="M%.1f %g H%.1f" stroke="%[7]s" stroke-width="2"/><text x="%.1[11]f" y="%[2]g">%.1[12]f (%.1[13]f)</text>`+"\n",
			left-8, y+14, html.EscapeString(s.name), left, y, median, colour, left+median, y+9, left+p99, left+p99+6, s.median(), s.p99())
	}
	return os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644)
}
