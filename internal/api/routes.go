package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/console"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/problem"
)

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	s.describe(mux)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.watch.ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET "+signInPath, func(w http.ResponseWriter, _ *http.Request) { console.SignIn(w, http.StatusOK) })
	mux.HandleFunc("POST "+signInPath, s.signIn)
	mux.Handle("GET /metrics", s.metrics())
	mux.HandleFunc("GET /api/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusNotFound, "there is no such route; see /api/openapi.yaml")
	})
	mux.Handle("GET /", console.Files())
	return s.protect(mux)
}

// OpenAPI is the API's description, in YAML.
func OpenAPI() ([]byte, error) { return (&Server{}).describe(http.NewServeMux()).OpenAPI().YAML() }

// router adds routes.
type router struct {
	huma.API
	server *Server
}

func (s *Server) describe(mux *http.ServeMux) huma.API {
	c := huma.DefaultConfig("pgsilt", "1")
	c.OpenAPIPath, c.DocsPath, c.SchemasPath, c.CreateHooks = "/api/openapi", "", "", nil
	c.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	c.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	c.Security = []map[string][]string{{"token": {}}}
	c.Info.Description = "A GET takes either token and changes nothing. All else takes the operator's."
	r := router{humago.New(mux, c), s}
	r.pipeline()
	r.retention()
	r.leases()
	r.feed()
	r.events()
	return r.API
}

// schemaName tells apart the types that share a name.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := huma.DefaultSchemaNamer(t, hint)
	if from := path.Base(t.PkgPath()); t.Name() != "" && !slices.Contains([]string{"app", "api", "v2"}, from) {
		return strings.ToUpper(from[:1]) + from[1:] + name
	}
	return name
}

func operation(route, summary string) huma.Operation {
	method, at, _ := strings.Cut(route, " ")
	id := strings.ToLower(method) + strings.NewReplacer("/", "-", "{", "", "}", "").Replace(at)
	return huma.Operation{OperationID: id, Method: method, Path: "/api" + at, Summary: summary, MaxBodyBytes: maxBody, RejectUnknownQueryParameters: true}
}

type reply[R any] struct{ Body R }

type none struct{}

// add adds a route that calls one of the App's methods. Unless it is a GET, it goes on when its client is gone.
func add[I, R any](r router, route, summary string, work func(context.Context, *app.App, *I) (R, error)) {
	op := operation(route, summary)
	huma.Register(r.API, op, func(ctx context.Context, input *I) (*reply[R], error) {
		working := ctx
		if op.Method != http.MethodGet && !strings.HasSuffix(route, "/leases") && !strings.HasSuffix(route, "/preview") {
			working = r.server.lifetime
		}
		result, err := using(ctx, r.server, func(a *app.App) (R, error) { return work(working, a, input) })
		r.server.withhold(ctx, result)
		return &reply[R]{result}, failure(err)
	})
}

type named struct {
	Table string `query:"table" required:"true" maxLength:"300" doc:"As in SQL."`
}

// Session says who is asking.
type Session struct {
	Pipeline string `json:"pipeline"`
	Role     string `json:"role" enum:"read-only,operator"`
	Version  string `json:"version"`
}

func (r router) pipeline() {
	add(r, "GET /session", "Who is asking", func(ctx context.Context, a *app.App, _ *none) (Session, error) {
		return Session{a.Config.Name, string(roleOf(ctx)), app.Version()}, nil
	})
	add(r, "GET /status", "The pipeline's health; while the archive is down, what the source can tell", func(ctx context.Context, a *app.App, _ *none) (*app.Status, error) {
		status, err := a.Status(ctx)
		if status != nil && err != nil {
			status.Error, err = cmp.Or(status.Error, problem.Text(err)), nil
		}
		return status, err
	})
	add(r, "POST /verify", "Compare source and archive by value", func(ctx context.Context, a *app.App, in *struct {
		Body struct {
			Tables []string `json:"tables,omitempty" maxItems:"10000"`
			Repair bool     `json:"repair,omitempty"`
		}
	}) ([]*app.Verified, error) {
		return a.Verify(ctx, in.Body.Tables, in.Body.Repair)
	})
	add(r, "POST /pause", "Pause retention, or mirroring too", func(ctx context.Context, a *app.App, in *struct {
		What ledger.Pause `query:"what" enum:"retention,mirroring" default:"retention"`
	}) (none, error) {
		return none{}, a.Pause(ctx, in.What)
	})
	add(r, "POST /resume", "End a pause", func(ctx context.Context, a *app.App, _ *none) (none, error) { return none{}, a.Pause(ctx, "") })
}
