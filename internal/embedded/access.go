package embedded

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strconv"
)

// AccessFile is the file in the data folder that holds an Access.
const AccessFile = "clickhouse.json"

// Database is where the embedded archive keeps its views.
const Database = "archive"

// Access is how to reach the embedded server. It is made once per data folder.
type Access struct {
	NativePort     int    `json:"native_port"`
	HTTPPort       int    `json:"http_port"`
	Password       string `json:"pgsilt_password"`
	ReaderPassword string `json:"reader_password"`
	// Roles has, for each role that a table names in `readers`, the password of a read-only user with that name and role.
	Roles map[string]string `json:"role_passwords,omitempty"`
}

// URL is the native address for the user that may write.
func (a Access) URL() string {
	return fmt.Sprintf("clickhouse://pgsilt:%s@%s/%s", a.Password, address(a.NativePort), Database)
}

// ReaderURL is the HTTP address for a role's read-only user, or with "" for the one that has no role.
func (a Access) ReaderURL(role string) string {
	return fmt.Sprintf("http://%s:%s@%s/%s", cmp.Or(role, "reader"), cmp.Or(a.Roles[role], a.ReaderPassword), address(a.HTTPPort), Database)
}

func address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Exists reports whether dir has ever held an embedded server.
func Exists(dir string) bool { return exists(filepath.Join(dir, AccessFile)) }

func loadAccess(dir string) (Access, error) {
	var access Access
	path := filepath.Join(dir, AccessFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newAccess(path)
	}
	if err != nil {
		return access, err
	}
	if json.Unmarshal(content, &access) != nil {
		return access, fmt.Errorf("%s is damaged; delete it to get new ports and passwords, the data stays", path)
	}
	return access, nil
}

func newAccess(path string) (Access, error) {
	ports, err := freePorts(2)
	if err != nil {
		return Access{}, err
	}
	access := Access{NativePort: ports[0], HTTPPort: ports[1], Password: rand.Text(), ReaderPassword: rand.Text()}
	return access, access.save(path)
}

func (a Access) save(path string) error {
	content, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, bytes.NewReader(append(content, '\n')))
}

// enrol gives each role a password, unless it has one.
func (a *Access) enrol(dir string, roles []string) error {
	count := len(a.Roles)
	for _, role := range roles {
		if a.Roles[role] == "" {
			if a.Roles == nil {
				a.Roles = map[string]string{}
			}
			a.Roles[role] = rand.Text()
		}
	}
	if len(a.Roles) == count {
		return nil
	}
	return a.save(filepath.Join(dir, AccessFile))
}

// freePorts picks below the kernel's range for outgoing connections, which
// could otherwise take a port while the server is down.
func freePorts(n int) ([]int, error) {
	var ports []int
	for range 1000 {
		offset, err := rand.Int(rand.Reader, big.NewInt(12000))
		if err != nil {
			return nil, err
		}
		port := 20000 + int(offset.Int64())
		listener, err := net.Listen("tcp", address(port))
		if err != nil {
			continue
		}
		defer listener.Close()
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, errors.New("no free port between 20000 and 32000")
}
