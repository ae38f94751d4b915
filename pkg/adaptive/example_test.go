package adaptive_test

import (
	"context"
	"fmt"

	"github.com/spillway-go/spillway/pkg/adaptive"
)

func Example() {
	limiter, _ := adaptive.New(adaptive.Config{})

	done, err := limiter.Acquire(context.Background(), adaptive.Request{})
	if err != nil {
		return // overloaded: answer 503
	}
	defer done(adaptive.Success)

	fmt.Println(limiter.Status(limiter.Now()).Why)
	// Output: No limit: requests take their usual time, and there is no backlog.
}
