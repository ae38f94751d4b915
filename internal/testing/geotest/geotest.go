// Package geotest builds GeoIP databases for tests.
package geotest

import "slices"

// Database is a MaxMind DB of one node, which puts 0.0.0.0/1 in a country.
func Database(country string) []byte { return Deep(country, 1) }

// Deep is Database with a tree that is complete to a depth. All of the left half is in the country.
func Deep(country string, depth int) []byte {
	text := func(s string) []byte { return append([]byte{0x40 | byte(len(s))}, s...) }
	object := func(fields int) []byte { return []byte{0xe0 | byte(fields)} }
	short := func(n byte) []byte { return []byte{0xa1, n} }
	number := func(n int) []byte { return []byte{byte(n >> 16), byte(n >> 8), byte(n)} }
	const separator = 16
	nodes := 1<<depth - 1
	var tree []byte
	for child := 1; child <= 2*nodes; child++ {
		switch {
		case child == 2: // the right half has no record
			tree = append(tree, number(nodes)...)
		case child < nodes:
			tree = append(tree, number(child)...)
		default:
			tree = append(tree, number(nodes+separator)...)
		}
	}
	return slices.Concat(
		tree, make([]byte, separator),
		object(1), text("country"), object(1), text("iso_code"), text(country),
		[]byte("\xab\xcd\xefMaxMind.com"),
		object(4), text("node_count"), []byte{0xc3}, number(nodes), text("record_size"), short(24),
		text("ip_version"), short(4), text("binary_format_major_version"), short(2),
	)
}
