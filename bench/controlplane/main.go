// Command controlplane compares the cost of a page of each list on a small and
// a large store, and measures memory. It runs the real binary twice, each with
// its embedded etcd, and sends them requests in turn while agents report.
//
//	go build -o /tmp/controlplane ./cmd/controlplane
//	cd bench && go run ./controlplane -binary /tmp/controlplane -dir /tmp/stores
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"
)

// storeSize is the number of rules, overrides and agents of one control plane.
type storeSize struct {
	name                     string
	rules, overrides, agents int
}

var (
	small = storeSize{"small", 1_000, 1_000, 100}
	large = storeSize{"large", 10_000, 1_000_000, 1_000}
)

func main() {
	binary := flag.String("binary", "", "the control plane; without it, only fill the stores and measure the fleet's memory")
	dir := flag.String("dir", "", "where the two stores are kept; they are filled once")
	rounds := flag.Int("rounds", 100, "requests for each list")
	soak := flag.Duration("soak", 0, "how long to go on reporting afterwards, while watching memory")
	flag.Parse()
	if *dir == "" {
		log.Fatal("give -dir")
	}
	if err := run(*binary, *dir, *rounds, *soak); err != nil {
		log.Fatal(err)
	}
}

func run(binary, dir string, rounds int, soak time.Duration) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var planes []*controlPlane
	for _, s := range []storeSize{small, large} {
		dataDir := filepath.Join(dir, s.name)
		if err := populateStore(ctx, dataDir, s); err != nil {
			return err
		}
		if binary == "" {
			continue
		}
		p, err := start(ctx, binary, dataDir, s)
		if err != nil {
			return err
		}
		defer p.stop()
		planes = append(planes, p)
	}
	if binary == "" {
		return measureFleetMemory()
	}
	for _, p := range planes {
		if err := p.startAgents(ctx); err != nil {
			return err
		}
	}
	if err := comparePages(planes, rounds); err != nil {
		return err
	}
	for startTime := time.Now(); ; time.Sleep(soak / 4) {
		for _, p := range planes {
			fmt.Printf("%s after %.0f s: %s\n", p.name, time.Since(p.started).Seconds(), p.describeUsage())
		}
		if time.Since(startTime) >= soak {
			return nil
		}
	}
}

func comparePages(planes []*controlPlane, rounds int) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "median page of 100\tsmall\tlarge\tratio")
	const shop = "/services/shop"
	for _, list := range []struct {
		name, path string
		// roundDivisor reduces the number of rounds for a slow list.
		roundDivisor int
	}{
		{"documents", shop + "/documents?", 1},
		{"overrides", shop + "/overrides?", 1},
		{"overrides, from the middle", shop + "/overrides?cursor=" + encodeCursor("rule-0/user:5"), 1},
		{"overrides by key prefix", shop + "/overrides?name=rule-0&prefix=user:7", 1},
		{"history", "/history?service=shop", 1},
		{"agents", "/agents?service=shop", 1},
		{"services", "/services?", 1},
		{"rules by hits", shop + "/figures?window=60", 1},
		{"documents, search with no match", shop + "/documents?q=nothing", 1},
		{"overrides, search with no match", shop + "/overrides?q=nothing", 5},
	} {
		durations := make([][]time.Duration, len(planes))
		for range max(1, rounds/list.roundDivisor) {
			for i, p := range planes {
				startTime := time.Now()
				if err := p.call("GET", list.path, adminToken, nil, nil); err != nil {
					return err
				}
				durations[i] = append(durations[i], time.Since(startTime))
			}
		}
		a, b := medianMilliseconds(durations[0]), medianMilliseconds(durations[1])
		fmt.Fprintf(table, "%s\t%.2f ms\t%.2f ms\t%.2f\n", list.name, a, b, b/a)
	}
	return table.Flush()
}

func medianMilliseconds(durations []time.Duration) (milliseconds float64) {
	slices.Sort(durations)
	return durations[len(durations)/2].Seconds() * 1000
}
