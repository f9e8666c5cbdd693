package testenv

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"
)

// s3Program is a real S3 server, which keeps its buckets as folders.
const s3Program = "github.com/versity/versitygw/cmd/versitygw@v1.8.0"

var s3Path = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	dir := filepath.Join(cache, "pgsilt", path.Base(s3Program))
	program := filepath.Join(dir, "versitygw")
	if _, missing := os.Stat(program); missing == nil || err != nil {
		return program, err
	}
	install := exec.Command("go", "install", s3Program)
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return program, nil
})

// S3 is a server with one bucket, named vault.
type S3 struct {
	// Dir has the bucket's objects as files. Environ is what a client needs.
	Dir, Endpoint, Secret string
	Environ               []string
}

// NewS3 starts one.
func NewS3(t T) *S3 {
	t.Helper()
	program, err := s3Path()
	require.NoError(t, err)
	root, err := os.MkdirTemp(scratch, "s3")
	require.NoError(t, err)
	address, secret := fmt.Sprint("127.0.0.1:", FreePort(t)), rand.Text()
	s := &S3{Dir: filepath.Join(root, "vault"), Endpoint: "http://" + address, Secret: secret}
	s.Environ = []string{"AWS_ACCESS_KEY_ID=tester", "AWS_SECRET_ACCESS_KEY=" + secret, "AWS_ENDPOINT_URL=" + s.Endpoint, "AWS_REGION=us-east-1"}
	require.NoError(t, os.Mkdir(s.Dir, 0o700))
	server := exec.Command(program, "--quiet", "--port", address, "--access", "tester", "--secret", secret, "posix", root)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill() // it may be dead already
		_ = server.Wait()
	})
	Eventually(t, "S3 to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return s
}
