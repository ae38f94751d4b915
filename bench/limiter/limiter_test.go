// Package limiter_test measures pkg/limiter beside other Go limiters:
//
//	go test ./limiter -run '^$' -bench 'Bucket|Keys' -cpu 1,2
//
// Every limiter has a limit that the benchmark cannot reach, so each call takes
// the admission path, and a refusal fails the benchmark.
package limiter_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/limiter"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"
)

const (
	million          = 1_000_000
	unreachableLimit = 1000 * million
)

var (
	ctx    = context.Background()
	bucket = limiter.Limit{Rate: limiter.One, Burst: unreachableLimit * limiter.One}
)

type allowFunc func(key string) bool

var keyedLimiters = []struct {
	name string
	make func(b *testing.B) allowFunc
}{
	// The lower bound for any limiter: read the key and the clock.
	{"floor", func(*testing.B) allowFunc {
		start := time.Now()
		return func(key string) bool { return key[0] != 0 && time.Since(start) >= 0 }
	}},
	{"spillway", func(*testing.B) allowFunc { return assert.Must(limiter.NewKeyed(bucket, 0)).Allow }},
	// The cost of a rule: the limit is passed with each call, and every field of the
	// result is computed.
	{"spillway-table", func(*testing.B) allowFunc { return newTableLimiter(bucket) }},
	{"sethvargo", func(b *testing.B) allowFunc {
		store := assert.Must(memorystore.New(&memorystore.Config{Tokens: unreachableLimit, Interval: time.Hour}))
		b.Cleanup(func() { store.Close(ctx) })
		return func(key string) bool {
			_, _, _, ok, err := store.Take(ctx, key)
			return ok && err == nil
		}
	}},
	{"throttled", func(*testing.B) allowFunc {
		quota := throttled.RateQuota{MaxRate: throttled.PerSec(1), MaxBurst: unreachableLimit}
		l := assert.Must(throttled.NewGCRARateLimiterCtx(assert.Must(memstore.NewCtx(0)), quota))
		return func(key string) bool {
			refused, _, err := l.RateLimitCtx(ctx, key, 1)
			return !refused && err == nil
		}
	}},
	{"ulule", func(*testing.B) allowFunc {
		l := ulule.New(ululememory.NewStore(), ulule.Rate{Limit: unreachableLimit, Period: time.Hour})
		return func(key string) bool {
			result, err := l.Get(ctx, key)
			return !result.Reached && err == nil
		}
	}},
}

func newTableLimiter(limit limiter.Limit) allowFunc {
	clock, store := limiter.NewClock(), assert.Must(limiter.NewStore(0))
	table := store.NewTable()
	return func(key string) bool {
		return table.Take(clock.Now(), store.KeyString(key), &limit, limiter.One).Verdict <= limiter.Delayed
	}
}

func makeAddresses(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
	}
	return keys
}

// runRandomOrder calls allow from every core, with keys in a pseudorandom order
// that defeats prefetching.
func runRandomOrder(b *testing.B, keys []string, allow allowFunc) {
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		random := rand.Uint64()
		for pb.Next() {
			random = random*6364136223846793005 + 1
			if !allow(keys[random>>32*uint64(len(keys))>>32]) {
				b.Error("refused")
			}
		}
	})
}

// shuffleContiguous returns keys shuffled, and stored contiguously in that order.
func shuffleContiguous(keys []string) []string {
	keys = slices.Clone(keys)
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return strings.Fields(strings.Join(keys, " "))
}

// runInOrder reads keys sequentially, so that the processor can prefetch them.
func runInOrder(b *testing.B, keys []string, allow allowFunc) {
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.IntN(len(keys)); pb.Next(); i++ {
			if !allow(keys[i%len(keys)]) {
				b.Error("refused")
			}
		}
	})
}

func runSingle(b *testing.B, allow func() bool) {
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if !allow() {
				b.Error("refused")
			}
		}
	})
}

func BenchmarkOneBucket(b *testing.B) {
	start := time.Now()
	b.Run("floor", func(b *testing.B) { runSingle(b, func() bool { return time.Since(start) >= 0 }) })
	b.Run("spillway", func(b *testing.B) { runSingle(b, assert.Must(limiter.New(bucket)).Allow) })
	b.Run("x-time-rate", func(b *testing.B) { runSingle(b, rate.NewLimiter(1, unreachableLimit).Allow) })
}

func BenchmarkThousandKeys(b *testing.B) {
	keys := makeAddresses(1000)
	for _, peer := range keyedLimiters {
		b.Run(peer.name, func(b *testing.B) { runRandomOrder(b, keys, peer.make(b)) })
	}
}

// BenchmarkMillionKeys also reports the live heap for each key. With a cold
// key, the benchmark itself misses the cache twice to read it. A warm one is in
// the cache, like one that was just read from a request.
func BenchmarkMillionKeys(b *testing.B) {
	cold := makeAddresses(million)
	warm := shuffleContiguous(cold)
	for _, peer := range keyedLimiters {
		b.Run(peer.name, func(b *testing.B) {
			before := liveHeap()
			allow := peer.make(b)
			for _, key := range cold {
				allow(strings.Clone(key)) // as from a request, so a limiter that retains the key is charged for it
			}
			bytes := liveHeap() - before
			b.Run("cold", func(b *testing.B) { runRandomOrder(b, cold, allow) })
			b.Run("warm", func(b *testing.B) {
				runInOrder(b, warm, allow)
				b.ReportMetric(math.Round(10*bytes/million)/10, "B/key")
			})
		})
	}
}

func liveHeap() float64 {
	// Memory behind a finalizer, such as ulule's store, needs more than one GC cycle to be freed.
	for range 3 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkAlgorithms compares the five on 1,000 keys at 100 a second, which
// after the first instant mostly refuses, and at a limit that is never reached.
func BenchmarkAlgorithms(b *testing.B) {
	keys := makeAddresses(1000)
	for _, a := range limiter.Algorithms() {
		b.Run(a.String()+"/admit", func(b *testing.B) {
			runRandomOrder(b, keys, newTableLimiter(limiter.Limit{Algorithm: a, Rate: unreachableLimit * limiter.One, Period: 10 * time.Millisecond, MaxWait: time.Second}))
		})
		b.Run(a.String()+"/refuse", func(b *testing.B) {
			allow := newTableLimiter(limiter.Limit{Algorithm: a, Rate: 100 * limiter.One})
			runRandomOrder(b, keys, func(key string) bool { allow(key); return true })
		})
	}
}

// BenchmarkFlood sends each request from a new key, and reports the slow tail:
// growing, splitting, and beyond seven million keys evicting.
//
//	go test ./limiter -run '^$' -bench Flood -benchtime 10000000x
func BenchmarkFlood(b *testing.B) {
	clock, store := limiter.NewClock(), assert.Must(limiter.NewStore(0))
	table, limit := store.NewTable(), limiter.Limit{Rate: 10 * limiter.One, Period: time.Hour}
	var key [8]byte
	var duration []time.Duration
	for before := clock.Now(); b.Loop(); {
		binary.LittleEndian.PutUint64(key[:], uint64(len(duration)))
		table.Take(before, store.Key(key[:]), &limit, limiter.One)
		duration = append(duration, clock.Now().Elapsed-before.Elapsed)
		before = clock.Now()
	}
	slices.Sort(duration)
	b.ReportMetric(float64(duration[len(duration)-1-len(duration)/10_000].Microseconds()), "p99.99-µs")
	b.ReportMetric(float64(duration[len(duration)-1].Microseconds()), "max-µs")
}
