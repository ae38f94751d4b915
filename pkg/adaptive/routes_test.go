package adaptive

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// visit makes one request, and returns its route.
func visit(l *Limiter, now time.Duration, req Request) *route {
	permit, _ := l.Admit(now, &req)
	permit.Done(now, Success)
	return permit.route
}

// formatWord spells n with letters, so that it does not look like an id.
func formatWord(n int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(n))
}

func TestRoutesAreLearnedFromCardinality(t *testing.T) {
	l := mustNew(t, Config{})
	for i := range 200 {
		for _, pattern := range []string{"/api/articles/%s", "/api/users/%s", "/api/users/%s/orders"} {
			visit(l, 0, Request{Method: "GET", Path: fmt.Sprintf(pattern, formatWord(i))})
		}
	}
	for _, c := range []struct{ method, path, route, expected string }{
		{"GET", "/api/articles/unseen", "", "GET /api/articles/{id}"},
		{"GET", "/api/users/unseen", "", "GET /api/users/{id}"},
		{"GET", "/api/users/90210/orders", "", "GET /api/users/{id}/orders"},
		{"PUT", "/api/users", "", "PUT /api/users"},
		{"POST", "/shop.v1.Orders/Get", "", "POST /shop.v1.Orders/Get"},
		{"POST", "/shop.v1.Catalog/Get", "", "POST /shop.v1.Catalog/Get"},
		{"GET", "/reset/0b1e4a7c-52f3-4d5e-9a61-7f3c2d1e8b90", "", "GET /reset/{id}"},
		{"GET", "/pay?token=secret", "", "GET /pay"},
		{"GET", "/items/7", "/items/:id", "GET /items/:id"},
		{"GET", "/items/8", "GET /things/{id}", "GET /things/{id}"},
		{"", "checkout", "", "checkout"},
		{"", "", "", "the work"},
	} {
		req := Request{Method: c.method, Path: c.path, Route: c.route}
		r := visit(l, 0, req)
		if r.name != c.expected || l.routes.find(0, &req) != r {
			t.Errorf("%+v has route %q, expected %q at every visit", req, r.name, c.expected)
		}
	}
}

func TestFrequentValueOfAParameterGetsItsOwnRoute(t *testing.T) {
	l, now := mustNew(t, Config{}), time.Duration(0)
	for i := range 2000 {
		now += ms
		visit(l, now, Request{Path: "/" + formatWord(i)})
		if i > 1000 {
			now += ms
			visit(l, now, Request{Path: "/checkout"})
		}
	}
	if name := visit(l, now, Request{Path: "/checkout"}).name; name != "/checkout" || len(l.routes.all) != 2 {
		t.Errorf("the route is %q of %d, expected /checkout beside /{id}", name, len(l.routes.all))
	}
}

func TestRoutesAreBoundedAndIdleOnesAreEvicted(t *testing.T) {
	for name, makeRequest := range map[string]func(int) Request{
		"named":   func(i int) Request { return Request{Route: fmt.Sprint(i)} },
		"learned": func(i int) Request { return Request{Path: fmt.Sprintf("/%d/%d/%d", i%20, i/20%20, i/400)} },
	} {
		t.Run(name, func(t *testing.T) {
			l := mustNew(t, Config{})
			for i := range 5000 {
				visit(l, 0, makeRequest(i))
			}
			if last := visit(l, 0, makeRequest(5000)); l.routes.nodeCount > maxRouteNodes || last.name != "other routes" {
				t.Errorf("%d nodes, and the last request has route %q", l.routes.nodeCount, last.name)
			}
			later := 2 * routeIdleTimeout
			if visit(l, later, Request{Path: "/cart/add"}) == visit(l, later, Request{Path: "/cart/view"}) {
				t.Error("idle routes still keep out new ones")
			}
		})
	}
}
