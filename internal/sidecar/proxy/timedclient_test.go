package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestBodyStaysAtItsEndAfterTheServerClosesIt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := (&timedClient{ResponseWriter: w, timeout: time.Minute}).wrapBody(r, 0).Body
		// The transport reads like this, and the response may begin in between.
		_, _ = io.Copy(io.Discard, io.LimitReader(body, r.ContentLength))
		r.Body.Close()
		if _, err := io.Copy(io.Discard, body); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	response, err := server.Client().Post(server.URL, "", strings.NewReader("body"))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
}
