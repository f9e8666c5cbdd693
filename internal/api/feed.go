package api

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/pgsilt/pgsilt/internal/app"
)

type changesInput struct {
	Tables   []string `query:"table,explode" required:"true"`
	From     string   `query:"from" doc:"An LSN or a time. The default is the consumer's position, or the oldest valid one."`
	To       string   `query:"to" doc:"An LSN or a time. The default is the current position."`
	Net      bool     `query:"net"`
	Snapshot bool     `query:"snapshot"`
	Consumer string   `query:"consumer" doc:"Start at this consumer's position, which stays as it is."`
}

// started notes whether anything has been written.
type started struct {
	io.Writer
	yes bool
}

func (s *started) Write(p []byte) (int, error) {
	s.yes = true
	return s.Writer.Write(p)
}

func (r router) feed() {
	op := operation("GET /changes", "The change feed, as lines of JSON. The header Pgsilt-Position says how far it reaches; 410 means resync needed")
	op.Responses = map[string]*huma.Response{"200": {Description: "One change on each line", Content: map[string]*huma.MediaType{"application/x-ndjson": {}}}}
	huma.Register(r.API, op, func(ctx context.Context, in *changesInput) (*huma.StreamResponse, error) {
		request := app.ChangesRequest{Tables: in.Tables, From: in.From, To: in.To, Net: in.Net, Snapshot: in.Snapshot, Consumer: in.Consumer, Peek: true, Public: roleOf(ctx) != operator}
		return &huma.StreamResponse{Body: func(stream huma.Context) {
			_, w := humago.Unwrap(stream)
			r.server.changes(ctx, w, request)
		}}, nil
	})
	add(r, "GET /positions", "The feed's current and oldest valid positions", func(ctx context.Context, a *app.App, in *struct {
		Tables []string `query:"table,explode"`
		At     string   `query:"at" doc:"An LSN or a time, to map to the other."`
	}) (*app.Positions, error) {
		a.Offline = true
		return a.Positions(ctx, in.Tables, in.At)
	})
	add(r, "GET /consumers", "How far each consumer is", func(ctx context.Context, a *app.App, _ *none) ([]app.Consumer, error) { return a.Consumers(ctx) })
	add(r, "POST /consumers/{name}/ack", "Set a consumer's position", func(ctx context.Context, a *app.App, in *struct {
		Name string `path:"name"`
		Body struct {
			Tables   []string `json:"tables" minItems:"1" maxItems:"10000"`
			Position string   `json:"position" minLength:"1" maxLength:"100"`
		}
	}) (none, error) {
		a.Offline = true
		return none{}, a.Place(ctx, in.Name, in.Body.Tables, in.Body.Position)
	})
}

func (s *Server) changes(ctx context.Context, w http.ResponseWriter, request app.ChangesRequest) {
	out := &started{Writer: w}
	_, err := using(ctx, s, func(a *app.App) (none, error) {
		a.Offline = true // the pipeline is running, and a GET writes no marker
		return none{}, a.Changes(ctx, request, out, func(position string) {
			w.Header().Set("Content-Type", "application/x-ndjson")
			w.Header().Set("Pgsilt-Position", position)
		})
	})
	status, failed := errors.AsType[huma.StatusError](failure(err))
	switch {
	case failed && out.yes: // a broken connection cannot be taken for the whole answer
		panic(http.ErrAbortHandler)
	case failed:
		w.Header().Del("Pgsilt-Position")
		refuse(w, status.GetStatus(), status.Error())
	}
}
