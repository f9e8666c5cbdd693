package testenv

import (
	"context"
	"fmt"
	"strings"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// Proxy is toxiproxy in front of a loopback port.
type Proxy struct {
	t        T
	proxy    *toxiproxy.Proxy
	from, to string
}

// NewProxy starts one that lasts as long as the test.
func NewProxy(t T, port int) *Proxy {
	t.Helper()
	p := &Proxy{t: t, from: fmt.Sprint("127.0.0.1:", FreePort(t)), to: fmt.Sprint("127.0.0.1:", port)}
	p.proxy = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), p.to, p.from, p.to)
	require.NoError(t, p.proxy.Start())
	t.Cleanup(p.proxy.Stop)
	return p
}

// Through rewrites the server's address in a text to the proxy's.
func (p *Proxy) Through(text string) string { return strings.Replace(text, p.to, p.from, 1) }

// Redirect closes every connection, and leads new ones to another port.
func (p *Proxy) Redirect(port int) {
	mend := p.Cut()
	p.proxy.Upstream = fmt.Sprint("127.0.0.1:", port)
	mend()
}

// Cut closes every connection and refuses new ones, until mend is called.
func (p *Proxy) Cut() (mend func()) {
	p.proxy.Stop()
	return func() { Eventually(p.t, "the proxy's port", func() bool { return p.proxy.Start() == nil }) }
}

// Poison applies one of toxiproxy's toxics, "upstream" or "downstream", until mend is called. Its attributes are in JSON.
func (p *Proxy) Poison(toxic, direction, attributes string) (mend func()) {
	p.t.Helper()
	added, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, toxic, direction, attributes)))
	require.NoError(p.t, err)
	return func() { require.NoError(p.t, p.proxy.Toxics.RemoveToxic(context.Background(), added.Name)) }
}

// ProxyArchive puts a proxy between the pipeline and ClickHouse. Configure it afterwards.
func (e *Env) ProxyArchive() *Proxy {
	p := NewProxy(e.t, e.OnOwnEngine().ClickHouse.NativePort)
	e.Archive = p.Through(e.Archive)
	return p
}
