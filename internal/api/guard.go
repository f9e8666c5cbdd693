package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/pgsilt/pgsilt/internal/console"
)

// role is what a request may do.
type role string

const (
	nobody   role = ""
	readOnly role = "read-only"
	operator role = "operator"
)

// caller is who has made a request.
type caller struct {
	role role
	// admitted reports whether the request's token or sign-in still counts.
	admitted func() bool
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

func roleOf(ctx context.Context) role { return callerOf(ctx).role }

// guard tells roles from tokens.
type guard struct{ Tokens }

func same(a, b string) bool {
	first, second := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(first[:], second[:]) == 1
}

func (g *guard) byToken(token string) role {
	switch {
	case same(token, g.Operator):
		return operator
	case same(token, g.ReadOnly):
		return readOnly
	}
	return nobody
}

// cookieName has the port, as a browser sends a host's cookies to all its ports.
func cookieName(r *http.Request) string {
	_, port, _ := net.SplitHostPort(r.Host)
	return "pgsilt" + port
}

func (s *Server) roleOf(r *http.Request) role {
	g := s.guard.Load()
	if scheme, token, given := strings.Cut(r.Header.Get("Authorization"), " "); given && strings.EqualFold(scheme, "Bearer") {
		return g.byToken(token)
	}
	cookie, err := r.Cookie(cookieName(r))
	if err != nil {
		return nobody
	}
	token, found := s.sessions.tokenOf(cookie.Value)
	if !found {
		return nobody
	}
	return g.byToken(token)
}

// crossSite reports whether another site had the browser make a request. A link to the console is none: it gives that site nothing.
func crossSite(r *http.Request) bool {
	if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && (r.URL.Path == "/" || r.URL.Path == signInPath) {
		return false
	}
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || r.Header.Get("Origin") != "" && origin.Host != r.Host
}

const signInPath = "/sign-in"

func refuse(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(huma.ErrorModel{Title: http.StatusText(status), Status: status, Detail: detail}) // the client may be gone
}

// protect stands before every route. Whatever is not a GET is for operators, so a new route is safe without a rule of its own.
func (s *Server) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": "default-src 'self'; style-src 'self' " + console.SignInStyle + "; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
			"X-Content-Type-Options":  "nosniff", "Referrer-Policy": "same-origin", "Cache-Control": "no-store",
		} {
			w.Header().Set(name, value)
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBody+1)
		who, open := s.roleOf(r), slices.Contains([]string{"/healthz", "/readyz", signInPath}, r.URL.Path)
		switch reads := r.Method == http.MethodGet || r.Method == http.MethodHead; {
		case crossSite(r):
			refuse(w, http.StatusForbidden, "requests from other sites are refused")
		case who == nobody && reads && r.URL.Path == "/":
			http.Redirect(w, r, signInPath, http.StatusSeeOther)
		case who == nobody && !open:
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "send `Authorization: Bearer TOKEN`; `pgsilt token` prints it")
		case who != operator && !reads && !open:
			refuse(w, http.StatusForbidden, "that needs the operator's token")
		default:
			c := caller{role: who, admitted: func() bool { return s.roleOf(r) == who }}
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
		}
	})
}

// signIn trades a token for a cookie. With no token it signs out.
func (s *Server) signIn(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second)) // anyone can send this, and slowly
	g, token := s.guard.Load(), strings.TrimSpace(r.PostFormValue("token"))
	cookie := &http.Cookie{Name: cookieName(r), Path: "/", HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode, MaxAge: -1}
	if old, err := r.Cookie(cookie.Name); err == nil {
		s.sessions.end(old.Value)
	}
	who := g.byToken(token)
	if who != nobody {
		cookie.Value, cookie.MaxAge = s.sessions.begin(token), int(sessionLength.Seconds())
	}
	http.SetCookie(w, cookie)
	if who == nobody && token != "" {
		console.SignIn(w, http.StatusUnauthorized)
		return
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
