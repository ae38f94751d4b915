package breaker_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway-go/spillway/pkg/breaker"
)

func ExampleDo() {
	b, _ := breaker.New(breaker.Config{MinRequests: 2})
	recommend := func(context.Context) (string, error) { return "", errors.New("no connection") }

	for range 3 {
		value, _ := breaker.Do(context.Background(), b, recommend, breaker.Static("best sellers"))
		fmt.Println(value, b.State())
	}
	// Output:
	// best sellers closed
	// best sellers open
	// best sellers open
}
