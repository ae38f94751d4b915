package fleet

import (
	"fmt"
	"testing"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestBaselinesAreMediansOfRoutesThatManyAgentsShed(t *testing.T) {
	f := New(epoch)
	for i, baselineMS := range []float64{20, 21, 22, 23, 90, 0, 0, 0} {
		ofRule, probed, downstream := newBottleneck("GET /search", 1, 5), newBottleneck("GET /cart", 1, 5), newBottleneck("GET /pay", 1, 5)
		ofRule.Rule, probed.State, downstream.Signal = "search", "probing", "downstream"
		record(t, f, 10, report.Report{Agent: fmt.Sprint(i), Bottlenecks: []report.Bottleneck{
			newBottleneck("GET /search", 1, baselineMS), newBottleneck(fmt.Sprint("GET /own/", i), 1, 5), ofRule, probed, downstream,
		}})
	}
	expected := []report.Baseline{{Route: "GET /search", BaselineMS: 22}, {Rule: "search", Route: "GET /search", BaselineMS: 5}}
	assert.DeepEqual(t, f.ListBaselines("shop", atSeconds(10)), expected)
	assert.Equal(t, "baselines of another service", len(f.ListBaselines("stock", atSeconds(10))), 0)

	for i := range 8 {
		record(t, f, 11, report.Report{Agent: fmt.Sprint(i)})
	}
	assert.Equal(t, "baselines after the overload", len(f.ListBaselines("shop", atSeconds(11))), 0)
}
