package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/spillway-go/spillway/internal/controlplane/access"
	"github.com/spillway-go/spillway/internal/controlplane/store"
	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

const (
	maxReasonLength = 1000
	defaultLimit    = 100
	bodyTimeout     = 30 * time.Second
)

// call is one API request. Its parsing methods record the first error in err, so a handler parses all
// input and then checks err once.
type call struct {
	*gin.Context
	ctx      context.Context
	identity apitypes.Identity
	service  string
	query    url.Values
	err      error
}

// limitRequests bounds the size of a body and the time it may take to arrive.
func limitRequests(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			r.Body = http.MaxBytesReader(w, r.Body, apitypes.MaxBody)
			// A server-wide read timeout would also end the event stream.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) serve(r route) gin.HandlerFunc {
	return func(g *gin.Context) {
		c := &call{Context: g, ctx: g.Request.Context(), service: g.Param("service")}
		if err := s.authorize(c, r); err != nil {
			s.writeError(g, err)
			return
		}
		var err error
		if c.query, err = url.ParseQuery(g.Request.URL.RawQuery); err != nil {
			s.writeError(g, apitypes.Errorf(http.StatusBadRequest, "the query is malformed (%v): percent-encode its values", err))
			return
		}
		switch body, err := r.handle(c); {
		case err != nil:
			s.writeError(g, err)
		case body != nil:
			g.JSON(g.Writer.Status(), body)
		case !g.Writer.Written():
			g.Status(http.StatusNoContent)
		}
	}
}

func (s *server) writeError(c *gin.Context, err error) {
	failure, ok := errors.AsType[*apitypes.Error](err)
	if !ok {
		s.Logger.Error("a request failed", "route", c.FullPath(), "error", err)
		failure = apitypes.Errorf(http.StatusInternalServerError, "the control plane failed: %v", err)
	}
	switch failure.Status {
	case http.StatusUnauthorized:
		c.Header("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		c.Header("Retry-After", strconv.Itoa(int(access.AttemptInterval/time.Second)))
	}
	c.JSON(failure.Status, failure)
}

func (c *call) reject(format string, args ...any) {
	c.err = cmp.Or[error](c.err, apitypes.Errorf(http.StatusBadRequest, format, args...))
}

// decodeBody decodes the JSON object in the request body, and rejects unknown fields.
func (c *call) decodeBody(into any) { c.decode(into, true) }

func (c *call) decode(into any, strict bool) {
	tooLarge := apitypes.Errorf(http.StatusRequestEntityTooLarge, "the body is over the limit of 4 MiB")
	if c.Request.ContentLength > apitypes.MaxBody {
		c.err = tooLarge
		return
	}
	text, err := io.ReadAll(c.Request.Body)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		c.err = tooLarge
		return
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	switch {
	case err != nil:
		c.reject("cannot read the request body: %v", err)
		return
	case !utf8.Valid(text): // The decoder would quietly replace the bytes.
		c.reject("the body is not UTF-8")
		return
	case !bytes.HasPrefix(text, []byte("{")):
		c.reject("the body must be a JSON object")
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if strict {
		decoder.DisallowUnknownFields()
	}
	err = decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		c.reject("%s in the body must be %s, not %s", mismatch.Field, typeName(mismatch.Type), mismatch.Value)
	} else if err != nil {
		c.reject("the body cannot be read: %s", strings.TrimPrefix(err.Error(), "json: "))
	} else if decoder.InputOffset() < int64(len(text)) {
		c.reject("the body has data after its JSON object")
	}
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int, reflect.Int64, reflect.Uint64:
		return "a whole number in range"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a " + t.Kind().String()
}

// parseInt returns the query parameter name, or fallback if it is absent.
func (c *call) parseInt(name string, minimum, maximum, fallback int64) int64 {
	if !c.query.Has(name) {
		return fallback
	}
	n, err := strconv.ParseInt(c.query.Get(name), 10, 64)
	if err != nil || n < minimum || n > maximum {
		c.reject("%s must be a whole number from %d to %d", name, minimum, maximum)
	}
	return n
}

func (c *call) parseBool(name string) bool {
	on, err := strconv.ParseBool(cmp.Or(c.query.Get(name), "false"))
	if err != nil {
		c.reject("%s must be true or false", name)
	}
	return on
}

func (c *call) requireParameter(name string) string {
	if c.query.Get(name) == "" {
		c.reject("the query needs %s", name)
	}
	return c.query.Get(name)
}

func (c *call) parseLimit() int { return int(c.parseInt("limit", 1, apitypes.MaxPage, defaultLimit)) }

// parseCursor decodes the cursor parameter. It is base64-encoded because a name or key may contain any
// bytes.
func (c *call) parseCursor() string {
	cursor, err := base64.RawURLEncoding.DecodeString(c.query.Get("cursor"))
	if err != nil {
		c.reject("cursor must be the next of the previous page")
	}
	return string(cursor)
}

func encodeCursor(cursor string) string { return base64.RawURLEncoding.EncodeToString([]byte(cursor)) }

func (c *call) checkKind(kind apitypes.Kind) apitypes.Kind {
	if kind != apitypes.Document && kind != apitypes.Override && kind != apitypes.Settings {
		c.reject("kind must be document, override or settings")
	}
	return kind
}

// parseRef returns the entry that the path and the query identify.
func (c *call) parseRef(kind apitypes.Kind) apitypes.Ref {
	switch kind {
	case apitypes.Document:
		return c.checkRef(apitypes.Ref{Kind: kind, Name: c.requireParameter("name")})
	case apitypes.Override:
		return c.checkRef(apitypes.Ref{Kind: kind, Name: c.requireParameter("name"), Key: c.requireParameter("key")})
	}
	return c.checkRef(apitypes.Ref{Kind: kind})
}

// checkRef sets ref.Service from the path, and checks that ref maps to an unambiguous etcd key.
func (c *call) checkRef(ref apitypes.Ref) apitypes.Ref {
	ref.Service = c.service
	if ref.Kind == apitypes.Override {
		ref.Name = store.Unqualified(ref.Name)
	}
	switch {
	case ref.Kind != apitypes.Settings && (ref.Name == "" || strings.Contains(ref.Name, "/")):
		c.reject("name must not be empty or contain a slash")
	case ref.Kind == apitypes.Override && ref.Key == "":
		c.reject("key must not be empty")
	}
	return ref
}

func (c *call) checkRevision(revision int64) int64 {
	if revision < 0 {
		c.reject("revision must not be negative")
	}
	return revision
}

func (c *call) newAuthor(why string) store.Author {
	if utf8.RuneCountInString(why) > maxReasonLength {
		c.reject("why must be at most %d characters long", maxReasonLength)
	}
	return store.Author{Who: c.identity.Name, Why: why}
}

func (c *call) canRead(service string) bool { return access.CanRead(c.identity, service) }
