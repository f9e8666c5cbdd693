package testenv

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// output is what a process has written so far.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// Process is a running pgsilt.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
	took           time.Duration
}

// Result is what a command did.
type Result struct {
	Code           int
	Stdout, Stderr string
	Took           time.Duration
	// MaxRSS is its peak resident memory in bytes.
	MaxRSS int64
}

// Text is all that it printed.
func (r Result) Text() string { return r.Stdout + r.Stderr }

// Start starts pgsilt in the pipeline's folder. It is killed when the test ends.
func (e *Env) Start(args ...string) *Process {
	e.t.Helper()
	e.spareRehearsal(args)
	return e.start(nil, "", args)
}

// Script starts a shell command that finds pgsilt, and the programs in the pipeline's folder, on its PATH.
func (e *Env) Script(command string) *Process {
	e.t.Helper()
	return e.start(nil, "sh", []string{"-ec", fmt.Sprintf("PATH=%s:%s:$PATH; %s", scratch, e.Dir, command)})
}

type lineCounter int

func (c *lineCounter) Write(data []byte) (int, error) {
	*c += lineCounter(bytes.Count(data, []byte("\n")))
	return len(data), nil
}

// Counting is Must for a command that prints too much to keep. It returns how many lines that was.
func (e *Env) Counting(args ...string) (Result, int) {
	e.t.Helper()
	var lines lineCounter
	result := e.start(&lines, "", args).Wait()
	require.Zero(e.t, result.Code, result.Text())
	return result, int(lines)
}

func (e *Env) start(stdout io.Writer, program string, args []string) *Process {
	e.t.Helper()
	path, err := binary()
	require.NoError(e.t, err)
	p := &Process{t: e.t, cmd: exec.Command(cmp.Or(program, e.program, path), args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = e.Dir, append(os.Environ(), e.Environ...), &p.stdout, &p.stderr
	if stdout != nil {
		p.cmd.Stdout = stdout
	}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	began := time.Now()
	require.NoError(e.t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the exit status is in the result
		p.took = time.Since(began)
		close(p.exited)
	}()
	e.t.Cleanup(func() {
		result := p.Kill()
		for _, finding := range []string{"WARNING: DATA RACE", "LEAKED:"} {
			if _, report, found := strings.Cut(result.Stderr, finding); found {
				e.t.Errorf("pgsilt %s: %s%.8000s", strings.Join(args, " "), finding, report)
			}
		}
		if e.t.Failed() && time.Since(began.Add(p.took)) < 3*time.Minute {
			e.t.Logf("pgsilt %s: exit %d\n%s", strings.Join(args, " "), result.Code, result.Text()[max(len(result.Text())-20_000, 0):])
		}
	})
	return p
}

// PID is its process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log is what it has logged so far.
func (p *Process) Log() string { return p.stderr.String() }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Freeze stops it dead, and returns once it has stopped.
func (p *Process) Freeze() (resume func()) {
	p.Signal(syscall.SIGSTOP)
	Eventually(p.t, "the process to freeze", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())) // the wait fails if it has exited
		return strings.Contains(string(status), "State:\tT")
	})
	return func() { p.Signal(syscall.SIGCONT) }
}

// Kill is kill -9.
func (p *Process) Kill() Result {
	p.Signal(syscall.SIGKILL)
	return p.Wait()
}

// Stop asks it to stop, and requires that it does so in good order.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	result := p.Wait()
	require.Zero(p.t, result.Code, result.Text())
}

// AwaitLog waits until it has logged text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, "the log to say "+text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

// Exited reports whether it has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for it to exit. One that hangs is made to print its stacks.
func (p *Process) Wait() Result {
	hung := time.AfterFunc(5*time.Minute, func() { p.Signal(syscall.SIGQUIT) })
	<-p.exited
	hung.Stop()
	result := Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String(), Took: p.took}
	if usage, ok := p.cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		result.MaxRSS = usage.Maxrss << 10
	}
	return result
}

// Expect runs a command and requires its exit status.
func (e *Env) Expect(code int, args ...string) Result {
	e.t.Helper()
	result := e.Start(args...).Wait()
	require.Equal(e.t, code, result.Code, "pgsilt %s\n%s", strings.Join(args, " "), result.Text())
	return result
}

// Must runs a command that must succeed.
func (e *Env) Must(args ...string) Result {
	e.t.Helper()
	return e.Expect(0, args...)
}

// Sync is `run --once`.
func (e *Env) Sync() Result {
	e.t.Helper()
	return e.Must("run", "--once")
}

// JSON runs a command with --json, and decodes what it prints.
func JSON[R any](e *Env, code int, args ...string) (result R) {
	e.t.Helper()
	require.NoError(e.t, json.Unmarshal([]byte(e.Expect(code, append(args, "--json")...).Stdout), &result))
	return result
}

// Children lists those of a process whose command line has a text in it.
func Children(parent int, text string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status") // it may have exited, or be no process
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			if commandLine, err := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); err == nil && strings.Contains(string(commandLine), text) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
