// Command fiber limits a fiber app. From the repository's root:
//
//	go run ./examples/fiber
//	curl -i http://127.0.0.1:8084/hello/ann    # the fourth in a minute is refused
package main

import (
	"context"
	"flag"
	"log"

	"github.com/gofiber/fiber/v3"
	recoverer "github.com/gofiber/fiber/v3/middleware/recover"

	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/fiberagent"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8084", "the address to serve on")
	flag.Parse()
	a, err := agent.New(context.Background(), agent.Config{Service: "hello", RulesFile: "examples/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	app := fiber.New()
	app.Use(recoverer.New(), fiberagent.Middleware(a))
	app.Get("/hello/:name", func(c fiber.Ctx) error {
		return c.JSON(fiber.Map{"greeting": "hello " + c.Params("name")})
	})
	log.Printf("listening on http://%s", *listen)
	log.Fatal(app.Listen(*listen, fiber.ListenConfig{DisableStartupMessage: true}))
}
