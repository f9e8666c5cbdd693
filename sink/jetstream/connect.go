// Package jetstream is the relay: a NATS JetStream stream that holds the log
// between the slot and the archives.
//
// Each message is published on the condition that it follows the one before.
// So the stream has no holes and no repeats, whatever timed out or was refused,
// and of two writers only one gets on.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// requestLimit is how long the server may take to answer.
const requestLimit = 10 * time.Second

// Relay is the configured server. It is safe for concurrent use.
type Relay struct {
	config   *config.Relay
	embedded *embedded.NATS
}

// New returns the relay of a config, or nil if it has none. It connects to nothing yet.
func New(c *config.Config) *Relay {
	if c.Relay == nil {
		return nil
	}
	r := &Relay{config: c.Relay}
	if c.Relay.URL == "" {
		r.embedded = embedded.NewNATS(c.DataDir)
	}
	return r
}

// Stop stops an embedded server, which the next connection starts again. After a failed write nothing else gets it going.
func (r *Relay) Stop() {
	if r.embedded != nil {
		r.embedded.Stop()
	}
}

// String names the stream and its servers, without secrets.
func (r *Relay) String() string {
	if r.embedded != nil {
		return "embedded stream " + r.config.Stream
	}
	return describe(r.config.NATS)
}

func describe(c config.NATS) string {
	hosts, _ := hostsOf(c.URL)
	return "stream " + c.Stream + " at " + strings.Join(hosts, ",")
}

func hostsOf(urls string) (hosts []string, ok bool) {
	for text := range strings.SplitSeq(urls, ",") {
		if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		address, err := url.Parse(text)
		if err != nil || address.Host == "" || strings.Contains(address.Path+address.RawQuery+address.Fragment, "@") ||
			!strings.Contains(" nats tls ws wss ", " "+address.Scheme+" ") {
			return nil, false
		}
		hosts = append(hosts, address.Host)
	}
	return hosts, true
}

// Stream is one connection to the relay. It does not reconnect: after any error, open another.
type Stream struct {
	*Relay
	conn   *nats.Conn
	api    js.JetStream
	stream js.Stream

	// last is the number of the stream's last message, as the writer knows it.
	last       uint64
	compressed []byte
}

func (r *Relay) connect(ctx context.Context) (s *Stream, err error) {
	c := r.config.NATS
	if r.embedded != nil {
		if c.URL, err = r.embedded.URL(ctx); err != nil {
			return nil, err
		}
	}
	s = &Stream{Relay: r}
	s.conn, s.api, err = dial(c, "the relay", r.String())
	return s, err
}

// dial connects, for a purpose, to the server of a stream.
func dial(c config.NATS, purpose, stream string) (*nats.Conn, js.JetStream, error) {
	options := []nats.Option{nats.Name("pgsilt"), nats.NoReconnect(), nats.Timeout(requestLimit), nats.FlusherTimeout(requestLimit),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})} // the request that it concerns fails too
	if _, ok := hostsOf(c.URL); !ok {
		return nil, nil, problem.Usage("the url of "+purpose+" cannot be read",
			"write it as nats://user:password@host:4222 or tls://host:4222, several with commas, and with @ : / ? # % , in the password percent-encoded")
	}
	secrets, err := secure(c)
	if err != nil {
		return nil, nil, problem.Usage(purpose+"'s credentials, nkey or tls cannot be read: "+err.Error(), "name files as NATS's tools write them, by paths relative to the config")
	}
	conn, err := nats.Connect(c.URL, append(options, secrets...)...)
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) {
		return nil, nil, problem.New("NATS refuses the login for "+stream, "correct the user, password or token in the url, or credentials or nkey")
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot reach %s, %s: %w; check the host and the port, that tls:// and the ca match the server, and that it is running", purpose, stream, err)
	}
	api, err := js.New(conn)
	if err != nil {
		conn.Close()
	}
	return conn, api, err
}

// secure returns the options that name files, having tried each.
func secure(c config.NATS) (options []nats.Option, err error) {
	if c.Credentials != "" {
		options = append(options, nats.UserCredentials(c.Credentials))
	}
	if c.CA != "" {
		options = append(options, nats.RootCAs(c.CA))
	}
	if c.Cert != "" {
		options = append(options, nats.ClientCert(c.Cert, c.Key))
	}
	if c.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(c.NKey)
		if err != nil {
			return nil, err
		}
		options = append(options, option)
	}
	for _, option := range options {
		err = errors.Join(err, option(&nats.Options{}))
	}
	return options, err
}

// Close ends the connection.
func (s *Stream) Close() { s.conn.Close() }

// ErrNoStream means that capture has not made the stream yet.
var ErrNoStream = errors.New("the relay has no stream yet")

// Open connects to the stream, and changes nothing.
func (r *Relay) Open(ctx context.Context) (*Stream, error) {
	if r.embedded != nil && !r.embedded.Exists() {
		return nil, ErrNoStream
	}
	return r.open(ctx, func(ctx context.Context, s *Stream) (js.Stream, error) {
		stream, err := s.api.Stream(ctx, r.config.Stream)
		if errors.Is(err, js.ErrStreamNotFound) && r.config.Replicas > 1 && s.conn.ConnectedClusterName() == "" {
			err = &js.APIError{ErrorCode: codeNoCluster}
		}
		return stream, err
	})
}

// Create connects to the stream, having made it or put its settings right.
func (r *Relay) Create(ctx context.Context) (*Stream, error) {
	return r.open(ctx, func(ctx context.Context, s *Stream) (js.Stream, error) {
		want := js.StreamConfig{Name: r.config.Stream, Description: "PostgreSQL's log, relayed by pgsilt", Subjects: []string{r.subject()}, Storage: js.FileStorage}
		old, err := s.api.Stream(ctx, r.config.Stream)
		if err == nil {
			want = old.CachedInfo().Config
			if err := r.unfit(want); err != nil {
				return nil, err
			}
		} else if !errors.Is(err, js.ErrStreamNotFound) {
			return nil, err
		}
		if old != nil && want.Discard == js.DiscardNew && want.MaxBytes == int64(r.config.MaxSize) && want.Replicas == r.config.Replicas &&
			want.MaxAge == 0 && want.MaxMsgs <= 0 && want.MaxMsgsPerSubject <= 0 {
			return old, nil
		}
		// A lower limit would drop messages, so it takes effect only once they fit.
		if want.MaxBytes = int64(r.config.MaxSize); old != nil {
			want.MaxBytes = max(want.MaxBytes, int64(old.CachedInfo().State.Bytes))
		}
		want.Discard, want.Replicas, want.MaxAge, want.MaxMsgs, want.MaxMsgsPerSubject = js.DiscardNew, r.config.Replicas, 0, -1, -1
		return s.api.CreateOrUpdateStream(ctx, want)
	})
}

func (r *Relay) subject() string { return "pgsilt_relay." + r.config.Stream }

// unfit refuses a stream whose lasting settings are not a relay's.
func (r *Relay) unfit(c js.StreamConfig) error {
	if len(c.Subjects) != 1 || c.Subjects[0] != r.subject() || c.Storage != js.FileStorage || c.Retention != js.LimitsPolicy || c.PersistMode != js.DefaultPersistMode {
		return problem.New(fmt.Sprintf("the %s is not one that pgsilt made", r), "set another `stream:` under relay, and let pgsilt make it")
	}
	return nil
}

// The server's error codes that pgsilt acts on.
const (
	codeNoPeers     js.ErrorCode = 10005
	codeNoStorage   js.ErrorCode = 10047
	codeOverlap     js.ErrorCode = 10065
	codeNoCluster   js.ErrorCode = 10074
	codeStoreFailed js.ErrorCode = 10077
)

func (r *Relay) open(ctx context.Context, find func(context.Context, *Stream) (js.Stream, error)) (*Stream, error) {
	s, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	if s.stream, err = find(ctx, s); err == nil {
		err = r.unfit(s.stream.CachedInfo().Config)
	}
	if err != nil {
		err = r.explain(errors.Join(err, s.conn.LastError()))
		s.Close()
		return nil, err
	}
	return s, nil
}

func (r *Relay) explain(err error) error {
	var api *js.APIError
	switch refused := errors.As(err, &api); {
	case problem.Is(err):
		return err
	case errors.Is(err, js.ErrStreamNotFound):
		return ErrNoStream
	case errors.Is(err, nats.ErrPermissionViolation):
		return problem.New(fmt.Sprintf("the NATS user may not use the %s", r), "allow it to publish to $JS.API.> and "+r.subject()+", and to subscribe to _INBOX.>")
	case errors.Is(err, nats.ErrNoResponders) || errors.Is(err, js.ErrJetStreamNotEnabled) || errors.Is(err, js.ErrJetStreamNotEnabledForAccount):
		return problem.New(fmt.Sprintf("JetStream is off for the %s", r), "start the server with -js, enable it for the account, and see that its disk is not full")
	case refused && api.ErrorCode == codeNoCluster:
		return problem.New(fmt.Sprintf("the %s is on a single server, which by default acknowledges before it syncs", r), config.SyncFix)
	case refused && (api.ErrorCode == codeNoStorage || api.ErrorCode == codeNoPeers):
		return problem.New(fmt.Sprintf("NATS has no room for the %s: %s", r, api.Description), "lower max_size or replicas under relay, or give the servers more")
	}
	return fmt.Errorf("the relay, %s: %w", r, err)
}
