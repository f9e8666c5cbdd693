package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	driver "github.com/ClickHouse/clickhouse-go/v2"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// On a cluster every table is replicated, and an insert returns once most replicas have it. A checkpoint is
// written only after that, so all that it makes count, and so all that a proof reads, is with the quorum.
//
// select_sequential_consistency holds only for a table whose quorum inserts are not parallel. Checkpoints are written
// so, and a read therefore gets the last one that the quorum has, and none that it lacks. Rows have several writers at
// once, so their inserts are parallel. A process stays with one replica, and has it fetch them after it reads a checkpoint.

// quorumLimit is how long a write waits for the quorum, and a read for its replica to join it.
const quorumLimit = time.Minute

// quorum is what a cluster adds to the settings for writing.
var quorum = map[string]string{
	"insert_quorum":                    "auto",
	"insert_quorum_timeout":            fmt.Sprint(quorumLimit.Milliseconds()),
	"distributed_ddl_output_mode":      "none_only_active",
	"allow_nondeterministic_mutations": "1",
}

// replica is the transport to one server of a cluster.
type replica struct {
	transport
	// serial writes to the table of checkpoints.
	serial      transport
	checkpoints string
}

func connectToReplica(ctx context.Context, options *driver.Options, checkpoints string) (transport, error) {
	parallel, err := connect(ctx, options, merged(writing, quorum, map[string]string{"insert_quorum_parallel": "1"}), newerWriting)
	if err != nil {
		return nil, err
	}
	serial, err := connect(ctx, options, merged(writing, quorum, map[string]string{"insert_quorum_parallel": "0"}), newerWriting)
	if err != nil {
		parallel.close()
		return nil, err
	}
	return replica{transport: parallel, serial: serial, checkpoints: checkpoints}, nil
}

func (r replica) close() {
	r.transport.close()
	r.serial.close()
}

func (r replica) insert(ctx context.Context, table string, input proto.Input) error {
	if table == r.checkpoints {
		return r.serial.insert(ctx, table, input)
	}
	return r.transport.insert(ctx, table, input)
}

// scan tries again while the replica lacks the quorum's last checkpoint. The server says so before it sends any row.
func (r replica) scan(ctx context.Context, sql string, into proto.Result, block func() error, wanted ...proto.InputColumn) error {
	deadline := time.Now().Add(quorumLimit)
	for {
		err := r.transport.scan(ctx, sql, into, block, wanted...)
		if !hasCode(plain(err), codeNotInQuorum) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// joinCluster works out how statements reach every replica.
func (a *Archive) joinCluster(ctx context.Context) error {
	if a.cluster == "" {
		return nil
	}
	if err := a.checkPlacementGrants(ctx); err != nil {
		return err
	}
	found, err := records(ctx, a.t, 2, "SELECT toString(uniqExact(shard_num)), toString(count()) FROM system.clusters WHERE cluster = "+literal(a.cluster))
	switch {
	case err != nil:
		return err
	case found[0][0] == "0":
		return problem.Usage(fmt.Sprintf("ClickHouse at %s has no cluster %s", a, a.cluster), "name one from system.clusters")
	case found[0][0] != "1":
		return problem.Usage(fmt.Sprintf("the cluster %s has %s shards, and the archive is not sharded", a.cluster, found[0][0]), "name a cluster that has one shard's replicas")
	case found[0][1] != "1":
		a.onCluster = " ON CLUSTER " + literal(a.cluster)
	}
	return nil
}

// family is the name of an engine as the archive uses it.
func (a *Archive) family(name string) string {
	if a.cluster != "" {
		return "Replicated" + name
	}
	return name
}

// engine is a table's ENGINE clause.
func (a *Archive) engine(table, family string, arguments ...string) string {
	if a.cluster != "" {
		path := "/clickhouse/pgsilt/" + a.cluster + "/" + url.PathEscape(a.store) + "/" + table + a.suffix
		arguments = append([]string{literal(path), "'{replica}'"}, arguments...)
	}
	return " ENGINE = " + a.family(family) + "(" + strings.Join(arguments, ", ") + ") "
}

// catchUp has the replica fetch what the others have of the tables with names like a pattern.
func (a *Archive) catchUp(ctx context.Context, pattern string) error {
	if a.cluster == "" {
		return nil
	}
	tables, err := texts(ctx, a.t, fmt.Sprintf("SELECT table FROM system.replicas WHERE database = %s AND table LIKE %s", literal(a.store), literal(pattern+a.suffix)))
	for i := 0; i < len(tables) && err == nil; i++ {
		if name, own := a.own(tables[i]); own {
			err = a.exec(ctx, "SYSTEM SYNC REPLICA "+a.stored(name)+" LIGHTWEIGHT")
		}
	}
	return err
}

// checkPlacement refuses an archive that is replicated otherwise than the config says, and a storage policy that the server lacks.
func (a *Archive) checkPlacement(ctx context.Context) error {
	if err := a.checkPlacementGrants(ctx); err != nil {
		return err
	}
	engines, err := texts(ctx, a.t, fmt.Sprintf("SELECT engine FROM system.tables WHERE database = %s AND name = '%s'", literal(a.store), stateTable))
	switch replicated := len(engines) > 0 && strings.HasPrefix(engines[0], "Replicated"); {
	case err != nil:
		return err
	case replicated && a.cluster == "":
		return problem.Usage("the archive is replicated, and without `cluster` it would be written with no quorum", "set cluster")
	case len(engines) > 0 && !replicated && a.cluster != "":
		return problem.Usage("the archive was made without `cluster`, so it is not replicated", "back it up, and `pgsilt backup restore` into another database with cluster set")
	}
	_, err = a.coldVolume(ctx)
	return err
}

// coldVolume is the storage policy's last, or "" if there is no policy.
func (a *Archive) coldVolume(ctx context.Context) (string, error) {
	if a.storage.Policy == "" {
		return "", nil
	}
	volumes, err := texts(ctx, a.t, "SELECT volume_name FROM system.storage_policies WHERE policy_name = "+literal(a.storage.Policy)+" ORDER BY volume_priority DESC LIMIT 1")
	if len(volumes) == 0 {
		return "", cmp.Or[error](err, problem.Usage(fmt.Sprintf("ClickHouse at %s has no storage policy %s", a, a.storage.Policy), "define it in the server's storage_configuration"))
	}
	return volumes[0], nil
}

// tier has a storage table's parts move to the cold volume once all their rows are old enough.
func (a *Archive) tier(ctx context.Context, table string) error {
	volume, err := a.coldVolume(ctx)
	if volume == "" {
		return err
	}
	err = a.exec(ctx, fmt.Sprintf("ALTER TABLE %s%s MODIFY SETTING storage_policy = %s, materialize_ttl_recalculate_only = 1", a.stored(table), a.onCluster, literal(a.storage.Policy)))
	if err != nil {
		return err
	}
	return a.exec(ctx, fmt.Sprintf("ALTER TABLE %s MODIFY TTL %s, toDateTime(_committed_at) + toIntervalSecond(%d) TO VOLUME %s SETTINGS mutations_sync = 0, alter_sync = 0",
		a.stored(table), recompress, int64(a.storage.After.Seconds()), literal(volume)))
}
