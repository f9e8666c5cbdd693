package clickhouse

import (
	"errors"
	"slices"

	"github.com/ClickHouse/ch-go/proto"
)

// passing lists the server's error codes that say something about its state, and nothing about the table that a statement was for.
var passing = []proto.Error{
	// The archive has lost something, which no repair may cover up.
	proto.ErrUnknownTable, proto.ErrUnknownDatabase,
	// Disks and memory.
	proto.ErrCannotReadFromFileDescriptor, proto.ErrCannotWriteToFileDescriptor, proto.ErrCannotOpenFile, proto.ErrCannotFsync,
	proto.ErrNotEnoughSpace, proto.ErrSystemError, proto.ErrS3Error, proto.ErrPocoException, proto.ErrStdException,
	proto.ErrCannotAllocateMemory, proto.ErrMemoryLimitExceeded,
	// Time, the network and load.
	proto.ErrTimeoutExceeded, proto.ErrTooSlow, proto.ErrSocketTimeout, proto.ErrNetworkError, proto.ErrAborted, proto.ErrQueryWasCancelled,
	proto.ErrDeadlockAvoided, proto.ErrQuotaExceeded, proto.ErrTooManySimultaneousQueries, proto.ErrNoFreeConnection,
	proto.ErrTooManyParts, proto.ErrCannotScheduleTask, proto.ErrTooManyMutations, proto.ErrServerOverloaded,
	// Replication.
	proto.ErrNoZookeeper, proto.ErrTableIsReadOnly, proto.ErrUnexpectedZookeeperError, proto.ErrTooFewLiveReplicas,
	proto.ErrUnsatisfiedQuorumForPreviousWrite, proto.ErrReplicaIsNotInQuorum, proto.ErrUnknownStatusOfInsert, proto.ErrUnfinished,
	proto.ErrCannotAssignAlter, proto.ErrKeeperException,
}

// Lasting reports whether the server has refused a statement for a reason that waiting will not end.
func Lasting(err error) bool {
	var server *serverError
	return errors.As(err, &server) && !slices.Contains(passing, proto.Error(server.code))
}

// Refusal is why the server would not make a table's storage or views.
type Refusal struct {
	Cause string
	// Storage means that the table's rows cannot be stored either.
	Storage bool
}

func (r *Refusal) Error() string { return r.Cause }
