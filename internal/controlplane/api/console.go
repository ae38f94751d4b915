package api

import (
	"io/fs"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; " +
	"font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

func setSecurityHeaders(c *gin.Context) {
	c.Header("Content-Security-Policy", contentSecurityPolicy)
	c.Header("X-Content-Type-Options", "nosniff")
	c.Header("Referrer-Policy", "no-referrer")
	c.Header("Cross-Origin-Resource-Policy", "same-origin")
	c.Header("Cache-Control", "no-store")
}

// serveConsole registers the unauthenticated routes: the console's static files and the health check.
func (s *server) serveConsole(router *gin.Engine) {
	read := func(path string, handle gin.HandlerFunc) {
		router.Match([]string{http.MethodGet, http.MethodHead}, path, handle)
	}
	// The check does not depend on etcd: restarting the control plane would not fix etcd, and would lose
	// the in-memory metrics.
	healthy := func(c *gin.Context) { c.String(http.StatusOK, "ok\n") }
	read("/healthz", healthy)
	if s.PathPrefix != "" {
		read(s.PathPrefix+"/healthz", healthy)
		// The console's URLs are relative, so its own must end in a slash.
		toConsole := func(c *gin.Context) { c.Redirect(http.StatusFound, s.PathPrefix+"/") }
		read("/", toConsole)
		read(s.PathPrefix, toConsole)
	}
	// The files are embedded, so walking them cannot fail.
	_ = fs.WalkDir(s.Console, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		caching := "no-cache"
		if strings.HasPrefix(name, "assets/") {
			caching = "public, max-age=31536000, immutable"
		}
		read(s.PathPrefix+"/"+strings.TrimSuffix(name, "index.html"), func(c *gin.Context) {
			c.Header("Cache-Control", caching)
			http.ServeFileFS(c.Writer, c.Request, s.Console, name)
		})
		return nil
	})
}
