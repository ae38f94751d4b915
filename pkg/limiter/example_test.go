package limiter_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/spillway-go/spillway/pkg/limiter"
)

func ExampleNew() {
	l, err := limiter.New(limiter.Limit{Rate: 2 * limiter.One, Period: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(l.Allow(), l.Allow(), l.Allow())
	// Output: true true false
}

func ExampleLimiter_Wait() {
	// One call every 10 ms, evenly spaced.
	l, err := limiter.New(limiter.Limit{Algorithm: limiter.LeakyBucket, Rate: 100 * limiter.One})
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	for range 3 {
		if err := l.Wait(context.Background(), limiter.One); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(time.Since(start) >= 20*time.Millisecond)
	// Output: true
}

func ExampleNewKeyed() {
	dollars, err := limiter.NewKeyed(limiter.Limit{
		Algorithm: limiter.SlidingLog,
		Rate:      5 * limiter.One,
		Period:    time.Hour,
	}, limiter.DefaultBudget)
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"alice", "alice", "bob"} {
		r := dollars.Take(user, limiter.Units(3.25))
		fmt.Println(user, r.Verdict, r.Remaining)
	}
	// Output:
	// alice allowed 1.75
	// alice exhausted 1.75
	// bob allowed 1.75
}

// A table is given the time, so it can run on the clock of a log.
func ExampleTable() {
	store, err := limiter.NewStore(limiter.DefaultBudget)
	if err != nil {
		log.Fatal(err)
	}
	table := store.NewTable()
	defer table.Close()

	now := limiter.Time{Wall: time.Date(2026, 2, 15, 0, 0, 0, 0, time.UTC).UnixNano()}
	budget := &limiter.Limit{Algorithm: limiter.FixedWindow, Rate: 100 * limiter.One, Calendar: limiter.Month}
	key := store.KeyString("alice")

	// Reserve 60, and refund the 2 that were not needed.
	receipt := table.Take(now, key, budget, 60*limiter.One).Receipt
	receipt.Cost = 2 * limiter.One
	table.Refund(now, key, budget, receipt)

	r := table.Take(now, key, budget, 60*limiter.One)
	fmt.Println(r.Verdict, r.Remaining, r.Retry)
	// Output: exhausted 42 336h0m0s
}
