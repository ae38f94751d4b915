// Command echo limits an echo server. From the repository's root:
//
//	go run ./examples/echo
//	curl -i http://127.0.0.1:8083/hello/ann    # the fourth in a minute is refused
package main

import (
	"context"
	"flag"
	"log"
	"net/http"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/spillway-go/spillway/pkg/agent"
	"github.com/spillway-go/spillway/pkg/agent/echoagent"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8083", "the address to serve on")
	flag.Parse()
	a, err := agent.New(context.Background(), agent.Config{Service: "hello", RulesFile: "examples/rules.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	e := echo.New()
	e.Use(middleware.Recover(), echoagent.Middleware(a))
	e.GET("/hello/:name", func(c *echo.Context) error {
		return c.JSON(http.StatusOK, map[string]string{"greeting": "hello " + c.Param("name")})
	})
	log.Printf("listening on http://%s", *listen)
	log.Fatal(http.ListenAndServe(*listen, e))
}
