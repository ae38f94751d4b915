package headers

import (
	"math"
	"strconv"
	"testing"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestBufferFormatsEveryPairOfNumbersAndKeepsEarlierOnes(t *testing.T) {
	numbers := []int64{-1, 0, 1023, 1024, math.MaxInt64}
	for n := int64(10); n <= 1e18 && n > 0; n *= 10 {
		numbers = append(numbers, n-1, n)
	}
	for _, first := range numbers {
		for _, second := range numbers {
			var buffer Buffer
			formatted := [][]string{buffer.formatInt(first), buffer.formatInt(second), buffer.formatInt(first)}
			for i, n := range []int64{first, second, first} {
				assert.Equal(t, "value", formatted[i][0], strconv.FormatInt(n, 10))
				assert.Equal(t, "capacity", cap(formatted[i]), 1)
			}
		}
	}
}
