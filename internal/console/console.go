// Package console is the web console's files. They need no build step, and ask for nothing from elsewhere.
package console

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"io/fs"
	"net/http"
	"strings"
)

var (
	//go:embed static
	files embed.FS
	//go:embed sign-in.html
	signIn string
)

// Files serves the console.
func Files() http.Handler {
	static, _ := fs.Sub(files, "static") // the name is sound
	return http.FileServerFS(static)
}

// SignInStyle is the source, for a Content-Security-Policy, of the style in the sign-in page, which can load nothing else.
var SignInStyle = func() string {
	_, style, _ := strings.Cut(signIn, "<style>")
	style, _, _ = strings.Cut(style, "</style>")
	sum := sha256.Sum256([]byte(style))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}()

// SignIn writes the sign-in page, which says that the token was wrong unless the status is OK.
func SignIn(w http.ResponseWriter, status int) {
	page := signIn
	if status != http.StatusOK {
		page = strings.Replace(page, " hidden>", ">", 1)
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, page) // the client may be gone
}
