package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// On a cluster every table is replicated, and an insert returns once most replicas have it. A checkpoint is
// written only after that, so all that it makes count, and so all that a proof reads, is with the quorum.
// A process stays with one replica, which it brings up to date whenever it reads another's checkpoint.

// quorum is what a cluster adds to the pinned settings.
var quorum = map[string]string{
	"insert_quorum": "auto", "insert_quorum_parallel": "1", "insert_quorum_timeout": "60000",
	"distributed_ddl_output_mode": "none_only_active", "allow_nondeterministic_mutations": "1",
}

// joinCluster works out how statements reach every replica.
func (a *Archive) joinCluster(ctx context.Context) error {
	if a.cluster == "" {
		return nil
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

// engine is a table's ENGINE clause.
func (a *Archive) engine(table, family string, arguments ...string) string {
	if a.cluster != "" {
		family, arguments = "Replicated"+family, append([]string{literal("/clickhouse/pgsilt/" + a.cluster + "/" + url.PathEscape(a.store) + "/" + table), "'{replica}'"}, arguments...)
	}
	return " ENGINE = " + family + "(" + strings.Join(arguments, ", ") + ") "
}

// catchUp has the replica fetch what the others have of the tables with names like a pattern.
func (a *Archive) catchUp(ctx context.Context, pattern string) error {
	if a.cluster == "" {
		return nil
	}
	tables, err := texts(ctx, a.t, fmt.Sprintf("SELECT table FROM system.replicas WHERE database = %s AND table LIKE %s", literal(a.store), literal(pattern)))
	for i := 0; i < len(tables) && err == nil; i++ {
		err = a.exec(ctx, "SYSTEM SYNC REPLICA "+a.stored(tables[i])+" LIGHTWEIGHT")
	}
	return err
}

// checkPlacement refuses an archive that is replicated otherwise than the config says, and a storage policy that the server lacks.
func (a *Archive) checkPlacement(ctx context.Context) error {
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
