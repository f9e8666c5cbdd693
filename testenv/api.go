package testenv

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// API is a client of a pipeline's listener.
type API struct {
	t          T
	URL, Token string
	Client     *http.Client
}

// The tokens that Listen sets.
const (
	OperatorToken = "operator-token-of-a-test"
	ReadToken     = "read-token-of-a-test"
)

// Listen adds a listener to the next config, and returns its operator.
func (e *Env) Listen() API {
	address := fmt.Sprint("127.0.0.1:", FreePort(e.t))
	e.More += fmt.Sprintf("\nlisten: {address: '%s', operator_token: %s, read_token: %s}", address, OperatorToken, ReadToken)
	return NewAPI(e.t, "http://"+address, OperatorToken)
}

// NewAPI returns a client that follows no redirect.
func NewAPI(t T, url, token string) API {
	return API{t, url, token, &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// As is the client with another token, or none.
func (a API) As(token string) API {
	a.Token = token
	return a
}

// Open sends a request such as "GET /path". Headers has each name before its value.
func (a API) Open(route, body string, headers ...string) *http.Response {
	a.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, a.URL+path, strings.NewReader(body))
	require.NoError(a.t, err)
	if request.Header.Set("Content-Type", "application/json"); a.Token != "" {
		request.Header.Set("Authorization", "Bearer "+a.Token)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := a.Client.Do(request)
	require.NoError(a.t, err, route)
	return response
}

// Expect requires a request's status, and returns its answer.
func (a API) Expect(status int, route, body string, headers ...string) string {
	a.t.Helper()
	response := a.Open(route, body, headers...)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(a.t, err)
	require.Equal(a.t, status, response.StatusCode, "%s: %s", route, answer)
	return string(answer)
}

// Call decodes the answer to a request that must succeed.
func Call[R any](a API, route, body string) (result R) {
	a.t.Helper()
	require.NoError(a.t, json.Unmarshal([]byte(a.Expect(http.StatusOK, route, body)), &result))
	return result
}
