package adaptive

import (
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// A histogram has 8 buckets for each doubling, from 8 µs to over two minutes.
	bucketBits  = 3
	bucketUnit  = 10 // log2 of the nanoseconds in the narrowest bucket
	bucketCount = 25 << bucketBits

	// tailShare is the share of samples above the 99th percentile.
	tailShare = 0.01
)

// histogram counts latencies without a lock, for a percentile.
type histogram struct {
	pending [stripeCount][bucketCount]atomic.Uint32
	// recent has the decayed counts that collect took from pending.
	recent [bucketCount]float32
}

func (h *histogram) add(stripe uint8, latency time.Duration) {
	v := uint64(latency) >> bucketUnit
	shift := max(bits.Len64(v)-bucketBits-1, 0)
	h.pending[stripe%stripeCount][min(uint64(shift)<<bucketBits+v>>shift, bucketCount-1)].Add(1)
}

// bucketStart returns the least latency that bucket i counts.
func bucketStart(i int) time.Duration {
	shift := max(i>>bucketBits-1, 0)
	return time.Duration(i-shift<<bucketBits) << shift << bucketUnit
}

// collect multiplies the recent counts by weight and adds the pending ones. It
// returns how many of those were above threshold.
func (h *histogram) collect(weight float64, threshold time.Duration) (slowCount float64) {
	for i := range h.recent {
		h.recent[i] *= float32(weight)
		var n uint32
		for stripe := range h.pending {
			if h.pending[stripe][i].Load() != 0 {
				n += h.pending[stripe][i].Swap(0)
			}
		}
		if n == 0 {
			continue
		}
		h.recent[i] += float32(n)
		start, end := bucketStart(i), bucketStart(i+1)
		slowCount += float64(n) * clamp(float64(end-threshold)/float64(end-start), 0, 1)
	}
	return slowCount
}

func (h *histogram) p99() time.Duration {
	var tail float32
	for _, n := range h.recent {
		tail += n * tailShare
	}
	for i := bucketCount - 1; i >= 0 && tail > 0; i-- {
		if h.recent[i] >= tail {
			start, end := bucketStart(i), bucketStart(i+1)
			return end - time.Duration(float32(end-start)*tail/h.recent[i])
		}
		tail -= h.recent[i]
	}
	return 0
}
