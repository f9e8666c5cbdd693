package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// window is a stretch of the feed, in SQL.
type window struct {
	// counts is true of what lies before its end. It begins at a position, and after a time.
	counts, from, micros string
	// floor is an LSN below which it has nothing, for the sake of the index.
	floor string
	// A read that knows that it has no change to an older row, or no end of a segment, does not look for any.
	onlyNew, noTurns bool
}

// has is true of the stored rows within it.
func (w window) has() string {
	return fmt.Sprintf("(_lsn >= %s AND _committed_at > fromUnixTimestamp64Micro(toInt64(%s), 'UTC') AND %s >= %s)", w.floor, w.micros, position, w.from)
}

// holds is true if a lifetime's _born or _end is within it.
func (w window) holds(mark string) string {
	return fmt.Sprintf("(%s >= %s AND %[1]s < %[3]s AND %[1]s_at > %[4]s)", mark, w.from, never, w.micros)
}

// touched selects the lifetimes that can begin or end in a window, each once. Only new rows need no look at older ones.
func (a *Archive) touched(t *schema.Table, layout *schema.Layout, columns string, w window) string {
	table, steady, parts := a.stored(rowsTable(layout.ID)), "true", []string(nil)
	if !w.noTurns {
		turns := fmt.Sprintf("%s AND %s AND %s", a.turns(t), w.counts, w.has())
		turning := "_segment IN (SELECT segment FROM " + turns + ")"
		whole := a.allLifetimes(t, layout, w.counts, turning)
		// A partition that is rebuilt by hand has its rows written again before its leaving is noticed. Those have not left.
		if _, key := codec.Storage(layout); len(layout.Key) > 0 {
			left := "FROM " + turns + " AND reason = 'left' AND JSONExtractUInt(record, 'segment', 'left') > 0"
			whole = fmt.Sprintf(`SELECT * REPLACE (if(_end_reason = 'left' AND (%s) IN (SELECT %[1]s FROM %s WHERE NOT _replaces AND NOT %s AND %s
				AND _lsn >= (SELECT min(JSONExtractUInt(record, 'segment', 'left')) %s) AND _lsn < (SELECT max(_lsn) %[5]s)), %s, _end) AS _end) FROM (%s)`,
				strings.Join(key, ", "), table, turning, w.counts, left, never, whole)
		}
		steady, parts = "NOT "+turning, []string{"SELECT " + columns + " FROM (" + whole + ")"}
	}
	fresh := steady + " AND " + w.has()
	if !w.onlyNew {
		changed := "_replaces AND _op != 'recall' AND " + w.counts + " AND " + w.has()
		if len(layout.Key) == 0 {
			changed += " AND NOT " + isRow
		}
		keys := a.keysOf(layout, changed)
		versions, closers := steady+" AND "+keys, keys
		if len(layout.Key) > 0 { // a row's long past is not read
			closers = w.has()
			versions += fmt.Sprintf(" AND (%s OR %s IN (SELECT max(%[2]s) FROM %s WHERE %s AND _op != 'recall' AND %s AND NOT %[1]s GROUP BY %[6]s))",
				w.has(), position, table, keys, w.counts, keyOf(layout))
		}
		fresh, parts = fresh+" AND NOT "+keys, append(parts, a.lifetimes(t, layout, columns, w.counts, versions, closers))
	}
	return strings.Join(append(parts, a.lifetimes(t, layout, columns, w.counts, fresh, "")), "\nUNION ALL\n")
}

// lifetimeMarks is what images needs of a lifetime.
const lifetimeMarks = ", _pos, _born, _born_xid, _born_at, _end, _end_xid, _end_at, _end_op"

// images selects, from the lifetimes that a window touches, the rows that enter and leave the table in it. An update is two images with the same _at and _tie.
// Beside columns it has _at, _tie, _after, _kind (what ended a before image), _again, _by (the transaction) and _when.
func images(layout *schema.Layout, columns, touched string, w window, net bool) string {
	born, ended := w.holds("_born"), w.holds("_end")
	if net { // a retired row is kept, so what it came to is told too
		born, ended = fmt.Sprintf("%s AND (NOT %s OR _end_op = %d)", born, ended, change.Retire), fmt.Sprintf("%s AND (NOT %s OR _end_op = %d)", ended, born, change.Retire)
	}
	all := fmt.Sprintf(`SELECT %s, if(_after, _born, _end) AS _at, if(NOT _after AND _end_op = %d, _end, _pos) AS _tie, _after, _end_op AS _kind,
			toUInt8(_born != _pos) AS _again, if(_after, _born_xid, _end_xid) AS _by, if(_after, _born_at, _end_at) AS _when
		FROM (%s) ARRAY JOIN multiIf(%s AND %s, [0, 1], %[4]s, [1], %[5]s, [0], []) AS _after`,
		columns, change.Update, touched, born, ended)
	if !net {
		return all
	}
	// What a key had at the start is paired with the first that it has since. Twins pair off in order.
	_, key := codec.Storage(layout)
	return fmt.Sprintf(`SELECT %s, _net.1 AS _at, _net_tie AS _tie, _after, _kind, _again, _net.2 AS _by, _net.3 AS _when FROM (
		SELECT * EXCEPT (_at, _tie, _by, _when), max((_at, _by, _when)) OVER _pair AS _net, argMax(_tie, _after) OVER _pair AS _net_tie,
			count() OVER _pair = 2 AND min(_hash) OVER _pair = max(_hash) OVER _pair AS _same
		FROM (SELECT *, %s AS _hash, NOT _after AND _kind = %d AS _retired, row_number() OVER (PARTITION BY %s, _after, _retired ORDER BY _at, _tie) AS _rank FROM (%s))
		WINDOW _pair AS (PARTITION BY %[4]s, _retired, _rank)
	) WHERE NOT _same`, columns, hashOf(columns), change.Retire, strings.Join(key, ", "), all)
}

// Range is a stretch of the feed.
type Range struct {
	// It begins at From, and after the time After in microseconds. No LSN in it is below Floor.
	From  checkpoint.Point
	After int64
	Floor checkpoint.LSN
	To    Cut
}

func (r Range) window() window {
	return window{counts: r.To.all(), from: Place{r.From.Epoch, r.From.LSN, 0}.sql(), micros: fmt.Sprint(r.After), floor: fmt.Sprint(uint64(r.Floor))}
}

// Activity is what kinds of change a layout has in a range.
type Activity struct{ New, Old, Turns bool }

// Active returns the activity of the tables' layouts, each in its own range.
func (a *Archive) Active(ctx context.Context, ranges map[*schema.Table]Range) (map[schema.LayoutID]Activity, error) {
	var selects []string
	for t, r := range ranges {
		for _, layout := range t.Layouts {
			selects = append(selects, fmt.Sprintf("SELECT DISTINCT '%d' AS layout, toString(_replaces) AS old FROM %s WHERE %s AND %s",
				layout.ID, a.stored(rowsTable(layout.ID)), r.window().has(), r.To.all()))
		}
	}
	active := map[schema.LayoutID]Activity{}
	for some := range slices.Chunk(selects, 50) {
		rows, err := records(ctx, a.t, 2, strings.Join(some, " UNION ALL "))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			id, _ := strconv.Atoi(row[0]) // it is the number above
			active[schema.LayoutID(id)] = Activity{New: true, Old: active[schema.LayoutID(id)].Old || row[1] == "true"}
		}
	}
	return active, nil
}

// Image is a row as it was before a change, or after it.
type Image struct {
	// Tie orders the images at one place, of which there are many where a segment ends.
	At, Tie Place
	XID     uint64
	Micros  int64
	After   bool
	// Op is what ended a before image. Again marks a row that was in the table once before.
	Op    change.Op
	Again bool
	Tuple []byte
}

// Images passes a layout's images in a range to each, in order and in the shape that Form gives. One is valid only during the call.
func (a *Archive) Images(ctx context.Context, t *schema.Table, layout *schema.Layout, r Range, activity Activity, net bool, each func(*Image) error) error {
	block, w := codec.NewBlock(t.Form(layout)), r.window()
	w.onlyNew, w.noTurns = !activity.Old, !activity.Turns
	columns := names(block.Columns())
	return a.scanImages(ctx, block, images(layout, columns, a.touched(t, layout, columns+lifetimeMarks, w), w, net), each)
}

// spill lets a sort of any size finish.
const spill = " SETTINGS max_bytes_before_external_sort = 600000000, max_bytes_ratio_before_external_sort = 0"

func (a *Archive) scanImages(ctx context.Context, block *codec.Block, sql string, each func(*Image) error) error {
	var (
		at, tie      proto.ColUInt128
		after, again proto.ColUInt8
		kind         proto.ColInt8
		xid          proto.ColUInt64
		micros       proto.ColInt64
		image        Image
	)
	sql = fmt.Sprintf("SELECT _at, _tie, _after, _kind, _again, _by, _when, %s FROM (%s) ORDER BY _at, _tie, _after%s", names(block.Columns()), sql, spill)
	leading := proto.Results{{Data: &at}, {Data: &tie}, {Data: &after}, {Data: &kind}, {Data: &again}, {Data: &xid}, {Data: &micros}}
	return a.numbered(ctx, leading, block, sql, func(row int, tuple []byte) error {
		image = Image{placeOf(at[row]), placeOf(tie[row]), xid[row], micros[row], after[row] != 0, change.Op(kind[row]), again[row] != 0, tuple}
		return each(&image)
	})
}

// present is true of the versions in segments that are part of the table.
func (a *Archive) present(t *schema.Table, cut Cut) string {
	return a.endedAs(t, cut, "NOT IN", "!= 'back'")
}

func (a *Archive) endedAs(t *schema.Table, cut Cut, in, last string) string {
	return fmt.Sprintf("_segment %s (SELECT segment FROM %s AND %s GROUP BY segment HAVING argMax(reason, %s) %s)", in, a.turns(t, change.Returned), cut.all(), position, last)
}

// Standing is Images for the rows that PostgreSQL had at a cut. Each is at the place where it was written.
func (a *Archive) Standing(ctx context.Context, t *schema.Table, layout *schema.Layout, cut Cut, each func(*Image) error) error {
	block := codec.NewBlock(t.Form(layout))
	columns := names(block.Columns()) + ", " + position + ` AS _at, _at AS _tie, 1 AS _after, toInt8(0) AS _kind, 0 AS _again, _xid AS _by,
		toUnixTimestamp64Micro(_committed_at) AS _when`
	return a.scanImages(ctx, block, a.newest(layout, columns, cut.all()+" AND "+a.present(t, cut), reading{}), each)
}

// Contents passes to each, in no order, a layout's live rows at a cut, or of its retired ones the latest for each key.
func (a *Archive) Contents(ctx context.Context, t *schema.Table, layout *schema.Layout, cut Cut, retired bool, each func(tuple []byte) error) error {
	block := codec.NewBlock(t.Form(layout))
	columns := names(block.Columns())
	if !retired {
		return a.tuples(ctx, block, a.newest(layout, columns, cut.all()+" AND "+a.present(t, cut), reading{}), each)
	}
	sql := a.newest(layout, columns, cut.all(), reading{hidden: a.endedAs(t, cut, "NOT IN", "IN ('retired', 'left')")})
	if len(layout.Key) > 0 {
		sql += " ORDER BY _epoch DESC, _lsn DESC, _seq DESC LIMIT 1 BY " + names(block.Key()) + spill
	}
	return a.tuples(ctx, block, sql, each)
}

// Around returns the last commit time before a point, or zero, and the first point after which nothing was committed by a time.
func (a *Archive) Around(ctx context.Context, tables []*schema.Table, cut Cut, point checkpoint.Point, micros int64) (int64, checkpoint.Point, error) {
	var (
		last  proto.ColInt64
		first proto.ColUInt128
	)
	selects := []string{"SELECT _epoch, _lsn, _committed_at FROM " + a.stored(notesTable)}
	for _, t := range tables {
		selects = append(selects, "SELECT _epoch, _lsn, _committed_at FROM "+a.turns(t))
		for _, layout := range t.Layouts {
			selects = append(selects, "SELECT _epoch, _lsn, _committed_at FROM "+a.stored(rowsTable(layout.ID)))
		}
	}
	end := cut.Bounds.End()
	sql := fmt.Sprintf(`SELECT maxIf(_when, _at < %s), ifNull(minOrNullIf(_at, _when > %d), %s)
		FROM (SELECT 0 AS _seq, %s AS _at, toUnixTimestamp64Micro(_committed_at) AS _when FROM (%s) WHERE %s)`,
		Place{point.Epoch, point.LSN, 0}.sql(), micros, Place{end.Epoch, end.LSN, 0}.sql(), position, strings.Join(selects, " UNION ALL "), cut.condition())
	err := a.t.scan(ctx, sql, proto.Results{{Data: &last}, {Data: &first}}, func() error {
		micros, end = last[0], placeOf(first[0]).Point()
		return nil
	})
	return micros, end, plain(err)
}
