// Package compatibility contains only tests. They check that the current code reads everything that
// the first release stored. README.md describes the fixtures.
package compatibility
