// Overload runs limiters through overload scenarios over real HTTP.
//
// Each cell, a scenario and a limiter, gets a fresh server process on loopback.
// This process offers it open-loop load, scores the responses, merges the score
// into results.json, and redraws results.md and results.svg from that file.
//
//	go run ./overload                                  # every cell
//	go run ./overload -scenarios cpu,pool -limiters spillway,none
//	go run ./overload -scenarios cpu,pool -limiters none -proxy "$(which agent)"
//	go run ./overload -scenarios pool -limiters spillway -rules 'adaptive: {strategy: bbr}'
//	go run ./overload -draw                            # only redraw
//
// A run replaces only the cells that it measured. The postgres scenario starts a
// temporary cluster, and needs the PostgreSQL server programs (Debian's postgresql).
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/zeromicro/go-zero/core/logx"
)

func main() {
	if err := runAll(); err != nil {
		fmt.Fprintln(os.Stderr, "overload:", err)
		os.Exit(1)
	}
}

func runAll() error {
	scenarioList := flag.String("scenarios", "", "comma-separated scenarios (default all)")
	limiterList := flag.String("limiters", "", "comma-separated limiters (default all)")
	dir := flag.String("dir", "overload", "directory of results.json, results.md and results.svg")
	drawOnly := flag.Bool("draw", false, "redraw the table and chart without running anything")
	proxy := flag.String("proxy", "", "the agent's `program`, to put in middleware of each server; scores are printed and not kept")
	rules := flag.String("rules", "", "a `document` of rules for Spillway; scores are printed and not kept")
	agentProgram := flag.String("agent", "", "the agent's `program` for the postgres scenario (default: built from this checkout)")
	databaseURL := flag.String("database", "", "the `URL` of PostgreSQL for -serve (used by the harness itself)")
	serving := flag.Bool("serve", false, "be the server of one cell (used by the harness itself)")
	flag.Parse()
	logx.Disable() // go-zero logs every refusal, and its CPU readings, to standard output

	selectedScenarios, err := selectByName(scenarios, *scenarioList, func(s scenario) string { return s.name })
	if err != nil {
		return err
	}
	selectedLimiters, err := selectByName(limiters, *limiterList, func(l limiter) string { return l.name })
	if err != nil {
		return err
	}
	if *rules != "" {
		selectedScenarios = slices.Clone(selectedScenarios)
		for i := range selectedScenarios {
			selectedScenarios[i].rules = *rules
		}
	}
	if *serving {
		return serve(selectedScenarios[0], selectedLimiters[0], *databaseURL)
	}
	results, err := readResults(*dir)
	if err != nil {
		return err
	}
	if *drawOnly {
		return results.write(*dir)
	}
	for _, s := range selectedScenarios {
		for _, l := range selectedLimiters {
			r, err := runCell(s, l, *proxy, *agentProgram)
			if err != nil {
				return fmt.Errorf("%s with %s: %w", s.name, l.name, err)
			}
			if fmt.Println(r); *proxy+*rules != "" {
				continue
			}
			results.put(r)
			if err := results.write(*dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// selectByName returns the items named in list, or all of them if it is empty.
func selectByName[T any](all []T, list string, name func(T) string) ([]T, error) {
	if list == "" {
		return all, nil
	}
	var names []string
	for _, item := range all {
		names = append(names, name(item))
	}
	var selected []T
	for requested := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, requested)
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", requested, strings.Join(names, ", "))
		}
		selected = append(selected, all[i])
	}
	return selected, nil
}
