// Command admit limits work that is not a request: jobs from a queue. From the
// repository's root:
//
//	go run ./examples/admit
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/spillway-go/spillway/pkg/agent"
)

func main() {
	ctx := context.Background()
	a, err := agent.New(ctx, agent.Config{Service: "mailer", RulesFile: "examples/admit/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	for _, tenant := range []string{"acme", "acme", "acme", "globex"} {
		if err := runJob(ctx, a, tenant); err != nil {
			fmt.Println(tenant, err)
		}
	}
	if quota, ok := a.Remaining("emails", "tenant:globex"); ok {
		fmt.Printf("globex has %.0f remaining\n", quota.Remaining)
	}
}

func runJob(ctx context.Context, a *agent.Agent, tenant string) (err error) {
	permit := a.Admit(ctx, agent.Request{Attrs: map[string]string{"tenant": tenant}})
	if !permit.Admitted() {
		return permit.Err()
	}
	err = errors.New("the job panicked") // The return statement replaces this.
	defer func() { permit.Done(err) }()
	return sendEmail(tenant)
}

func sendEmail(tenant string) error {
	_, err := fmt.Println(tenant, "sent")
	return err
}
