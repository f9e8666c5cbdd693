components:
  schemas:
    AuditErasure:
      additionalProperties: false
      properties:
        by:
          type: string
        condition_sha256:
          type: string
        id:
          type: string
        reason:
          type: string
        time:
          format: date-time
          type: string
        versions:
          format: int64
          minimum: 0
          type: integer
      required:
        - id
        - by
        - time
        - versions
      type: object
    AuditRemoval:
      additionalProperties: false
      properties:
        bound:
          type: string
        bytes:
          format: int64
          type: integer
        chain:
          type: string
        check:
          type: string
        digest:
          type: string
        echo:
          type: boolean
        form:
          type: string
        id:
          format: int64
          type: integer
        mode:
          type: string
        name:
          type: string
        oid:
          format: int32
          minimum: 0
          type: integer
        previous:
          type: string
        rows:
          format: int64
          minimum: 0
          type: integer
        segment:
          format: int32
          minimum: 0
          type: integer
        table:
          type: string
        time:
          format: date-time
          type: string
      required:
        - check
        - id
        - time
        - mode
        - segment
        - oid
        - table
        - name
        - bound
        - rows
        - bytes
        - digest
        - previous
        - chain
      type: object
    AuditReport:
      additionalProperties: false
      properties:
        erasures:
          items:
            $ref: "#/components/schemas/AuditErasure"
          type:
            - array
            - "null"
        faults:
          items:
            type: string
          type:
            - array
            - "null"
        gaps:
          items:
            $ref: "#/components/schemas/SchemaGap"
          type:
            - array
            - "null"
        head:
          type: string
        notes:
          items:
            type: string
          type:
            - array
            - "null"
        removals:
          items:
            $ref: "#/components/schemas/AuditRemoval"
          type:
            - array
            - "null"
        restores:
          items:
            $ref: "#/components/schemas/ChangeReceipt"
          type:
            - array
            - "null"
        table:
          type: string
        unproven:
          items:
            $ref: "#/components/schemas/AuditUnproven"
          type:
            - array
            - "null"
      required:
        - table
        - removals
        - head
        - restores
        - gaps
        - erasures
        - unproven
        - faults
        - notes
      type: object
    AuditUnproven:
      additionalProperties: false
      properties:
        bound:
          type: string
        name:
          type: string
        reason:
          type: string
      required:
        - name
        - bound
        - reason
      type: object
    BackupStatus:
      additionalProperties: false
      properties:
        age_seconds:
          format: int64
          type: integer
        error:
          type: string
        failed:
          format: date-time
          type: string
        made:
          format: date-time
          type: string
        overdue:
          type: boolean
        place:
          type: string
      required:
        - place
        - overdue
      type: object
    ChangeReceipt:
      additionalProperties: false
      properties:
        bound:
          type: string
        bytes:
          format: int64
          type: integer
        chain:
          type: string
        digest:
          type: string
        echo:
          type: boolean
        form:
          type: string
        id:
          format: int64
          type: integer
        mode:
          type: string
        name:
          type: string
        oid:
          format: int32
          minimum: 0
          type: integer
        previous:
          type: string
        rows:
          format: int64
          minimum: 0
          type: integer
        segment:
          format: int32
          minimum: 0
          type: integer
        table:
          type: string
        time:
          format: date-time
          type: string
      required:
        - id
        - time
        - mode
        - segment
        - oid
        - table
        - name
        - bound
        - rows
        - bytes
        - digest
        - previous
        - chain
      type: object
    ConfigDraft:
      additionalProperties: false
      properties:
        by:
          maxLength: 4000
          type: string
        children:
          items:
            $ref: "#/components/schemas/ConfigDraftChild"
          maxItems: 1000
          type:
            - array
            - "null"
        keep:
          maxLength: 100
          type: string
        mode:
          maxLength: 100
          type: string
        schedule:
          maxLength: 100
          type: string
        table:
          maxLength: 300
          type: string
        where:
          maxLength: 4000
          type: string
      required:
        - table
      type: object
    ConfigDraftChild:
      additionalProperties: false
      properties:
        children:
          items:
            $ref: "#/components/schemas/ConfigDraftChild"
          maxItems: 1000
          type:
            - array
            - "null"
        join:
          additionalProperties:
            type: string
          type: object
        name:
          maxLength: 300
          type: string
      required:
        - name
      type: object
    Consumer:
      additionalProperties: false
      properties:
        acked:
          type: string
        lag_bytes:
          format: int64
          minimum: 0
          type: integer
        name:
          type: string
        resync_needed:
          type: boolean
        seen:
          format: date-time
          type: string
        table:
          type: string
      required:
        - name
        - table
        - acked
        - lag_bytes
        - seen
        - resync_needed
      type: object
    Difference:
      additionalProperties: false
      properties:
        changed:
          format: int64
          minimum: 0
          type: integer
        examples:
          items:
            type: string
          type:
            - array
            - "null"
        extra:
          format: int64
          minimum: 0
          type: integer
        missing:
          format: int64
          minimum: 0
          type: integer
        relation:
          type: string
      required:
        - relation
        - missing
        - extra
        - changed
        - examples
      type: object
    ErrorDetail:
      additionalProperties: false
      properties:
        location:
          description: Where the error occurred, e.g. 'body.items[3].tags' or 'path.thing-id'
          type: string
        message:
          description: Error message text
          type: string
        value:
          description: The value at the given location
      type: object
    ErrorModel:
      additionalProperties: false
      properties:
        detail:
          description: A human-readable explanation specific to this occurrence of the problem.
          examples:
            - Property foo is required but is missing.
          type: string
        errors:
          description: Optional list of individual error details
          items:
            $ref: "#/components/schemas/ErrorDetail"
          type:
            - array
            - "null"
        instance:
          description: A URI reference that identifies the specific occurrence of the problem.
          examples:
            - https://example.com/error-log/abc123
          format: uri
          type: string
        status:
          description: HTTP status code
          examples:
            - 400
          format: int64
          type: integer
        title:
          description: A short, human-readable summary of the problem type. This value should not change between occurrences of the error.
          examples:
            - Bad Request
          type: string
        type:
          default: about:blank
          description: A URI reference to human-readable documentation for the error.
          examples:
            - https://example.com/errors/example
          format: uri
          type: string
      type: object
    LeaseEntry:
      additionalProperties: false
      properties:
        expires:
          format: date-time
          type: string
        holder:
          type: string
        shared:
          type: boolean
        since:
          format: date-time
          type: string
      required:
        - holder
        - shared
        - since
        - expires
      type: object
    LeaseLease:
      additionalProperties: false
      properties:
        expires:
          format: date-time
          type: string
        key:
          type: string
      required:
        - key
        - expires
      type: object
    LeaseResource:
      additionalProperties: false
      properties:
        holders:
          items:
            $ref: "#/components/schemas/LeaseEntry"
          type:
            - array
            - "null"
        last_use:
          $ref: "#/components/schemas/LeaseUse"
        name:
          type: string
        queue:
          items:
            $ref: "#/components/schemas/LeaseEntry"
          type:
            - array
            - "null"
      required:
        - name
        - holders
        - queue
        - last_use
      type: object
    LeaseUse:
      additionalProperties: false
      properties:
        ended:
          format: date-time
          type: string
        holder:
          type: string
        outcome:
          type: string
      required:
        - holder
        - ended
        - outcome
      type: object
    LedgerProof:
      additionalProperties: false
      properties:
        at:
          format: date-time
          type: string
        equal:
          type: boolean
      required:
        - at
        - equal
      type: object
    None:
      additionalProperties: false
      type: object
    Outline:
      additionalProperties: false
      properties:
        draft:
          $ref: "#/components/schemas/ConfigDraft"
        has_policy:
          type: boolean
        key:
          type: string
        name:
          type: string
        parents:
          items:
            $ref: "#/components/schemas/Tie"
          type:
            - array
            - "null"
        partitions:
          format: int64
          type: integer
        times:
          items:
            type: string
          type:
            - array
            - "null"
      required:
        - name
        - partitions
        - times
        - key
        - parents
        - draft
        - has_policy
      type: object
    Partition:
      additionalProperties: false
      properties:
        bound:
          type: string
        bytes:
          format: int64
          type: integer
        name:
          type: string
        reason:
          type: string
        rows:
          format: int64
          type: integer
        state:
          enum:
            - live
            - due
            - held
            - retired
          type: string
      required:
        - name
        - bound
        - state
        - reason
        - rows
        - bytes
      type: object
    Position:
      additionalProperties: false
      properties:
        lsn:
          type: string
        time:
          format: date-time
          type: string
      required:
        - lsn
      type: object
    Positions:
      additionalProperties: false
      properties:
        at:
          $ref: "#/components/schemas/Position"
        current:
          $ref: "#/components/schemas/Position"
        tables:
          items:
            $ref: "#/components/schemas/TablePosition"
          type:
            - array
            - "null"
      required:
        - current
        - tables
      type: object
    Post-consumers-name-ackRequest:
      additionalProperties: false
      properties:
        position:
          maxLength: 100
          minLength: 1
          type: string
        tables:
          items:
            type: string
          maxItems: 10000
          minItems: 1
          type:
            - array
            - "null"
      required:
        - tables
        - position
      type: object
    Post-leases-releaseRequest:
      additionalProperties: false
      properties:
        failed:
          type: boolean
        key:
          maxLength: 200
          type: string
      required:
        - key
      type: object
    Post-leases-renewRequest:
      additionalProperties: false
      properties:
        key:
          maxLength: 200
          type: string
        ttl_seconds:
          format: int64
          maximum: 604800
          minimum: 1
          type: integer
      required:
        - key
      type: object
    Post-leasesRequest:
      additionalProperties: false
      properties:
        holder:
          maxLength: 200
          minLength: 1
          type: string
        resources:
          items:
            type: string
          maxItems: 1000
          minItems: 1
          type:
            - array
            - "null"
        shared:
          type: boolean
        ttl_seconds:
          default: 60
          format: int64
          maximum: 604800
          minimum: 1
          type: integer
        wait_seconds:
          default: 5
          format: int64
          maximum: 60
          minimum: 1
          type: integer
      required:
        - resources
        - holder
      type: object
    Post-retainRequest:
      additionalProperties: false
      properties:
        execute:
          type: boolean
        limit:
          format: int64
          minimum: 1
          type: integer
        now:
          minLength: 1
          type: string
        partition:
          minLength: 1
          type: string
        tables:
          items:
            type: string
          maxItems: 10000
          type:
            - array
            - "null"
      type: object
    Post-verifyRequest:
      additionalProperties: false
      properties:
        repair:
          type: boolean
        tables:
          items:
            type: string
          maxItems: 10000
          type:
            - array
            - "null"
      type: object
    Preview:
      additionalProperties: false
      properties:
        plan:
          $ref: "#/components/schemas/Retained"
        problems:
          items:
            $ref: "#/components/schemas/ProblemProblem"
          type:
            - array
            - "null"
        yaml:
          type: string
      required:
        - yaml
        - problems
      type: object
    ProblemProblem:
      additionalProperties: false
      properties:
        cause:
          type: string
        fix:
          type: string
      required:
        - cause
        - fix
      type: object
    RelayStatus:
      additionalProperties: false
      properties:
        bytes:
          format: int64
          minimum: 0
          type: integer
        capturing:
          type: boolean
        error:
          type: string
        followers:
          additionalProperties:
            type: string
          type: object
        lsn:
          type: string
        max_bytes:
          format: int64
          minimum: 0
          type: integer
        name:
          type: string
        oldest:
          format: date-time
          type: string
      required:
        - name
        - capturing
        - lsn
        - bytes
        - max_bytes
        - followers
      type: object
    Retained:
      additionalProperties: false
      properties:
        executed:
          type: boolean
        notes:
          items:
            type: string
          type:
            - array
            - "null"
        partitions:
          items:
            $ref: "#/components/schemas/RetentionItem"
          type:
            - array
            - "null"
        tasks:
          items:
            format: int64
            type: integer
          type:
            - array
            - "null"
        troubles:
          items:
            type: string
          type:
            - array
            - "null"
      required:
        - executed
        - partitions
        - troubles
        - notes
        - tasks
      type: object
    RetentionItem:
      additionalProperties: false
      properties:
        action:
          type: string
        bytes:
          format: int64
          type: integer
        expired_rows:
          format: int64
          type: integer
        partition:
          type: string
        reason:
          type: string
        receipt:
          $ref: "#/components/schemas/ChangeReceipt"
        removed_rows:
          format: int64
          type: integer
        returned_bytes:
          format: int64
          type: integer
        reusable_bytes:
          format: int64
          type: integer
        rows:
          format: int64
          type: integer
        table:
          type: string
        verdict:
          type: string
      required:
        - table
        - partition
        - rows
        - expired_rows
        - removed_rows
        - bytes
        - verdict
        - returned_bytes
        - reusable_bytes
        - reason
      type: object
    Sample:
      additionalProperties: false
      properties:
        error:
          type: string
        lag_bytes:
          format: int64
          minimum: 0
          type: integer
        lag_seconds:
          format: double
          type: number
        ready:
          type: boolean
        rows_per_second:
          format: double
          type: number
        time:
          format: date-time
          type: string
        wal_held_bytes:
          format: int64
          minimum: 0
          type: integer
      required:
        - rows_per_second
        - time
        - lag_bytes
        - lag_seconds
        - wal_held_bytes
        - ready
      type: object
    SchemaGap:
      additionalProperties: false
      properties:
        cause:
          type: string
        epoch:
          format: int32
          minimum: 0
          type: integer
        found:
          format: date-time
          type: string
        from:
          type: string
        mended:
          format: date-time
          type: string
        rewound:
          format: int32
          minimum: 0
          type: integer
        to:
          type: string
      required:
        - found
        - epoch
        - from
        - to
        - cause
      type: object
    SchemaLoss:
      additionalProperties: false
      properties:
        cause:
          type: string
        found:
          format: date-time
          type: string
        table:
          type: string
      required:
        - found
        - table
        - cause
      type: object
    Session:
      additionalProperties: false
      properties:
        pipeline:
          type: string
        role:
          enum:
            - read-only
            - operator
          type: string
        version:
          type: string
      required:
        - pipeline
        - role
        - version
      type: object
    Status:
      additionalProperties: false
      properties:
        archive:
          type: string
        backup:
          $ref: "#/components/schemas/BackupStatus"
        error:
          type: string
        gap:
          type: string
        gaps:
          items:
            $ref: "#/components/schemas/SchemaGap"
          type:
            - array
            - "null"
        lag_bytes:
          format: int64
          minimum: 0
          type: integer
        lag_seconds:
          format: double
          type: number
        losses:
          items:
            $ref: "#/components/schemas/SchemaLoss"
          type:
            - array
            - "null"
        lsn:
          type: string
        paused:
          type: string
        reader:
          type: string
        relay:
          $ref: "#/components/schemas/RelayStatus"
        running:
          type: boolean
        source:
          type: string
        stalled:
          type: string
        suspended:
          type: boolean
        tables:
          items:
            $ref: "#/components/schemas/TableStatus"
          type:
            - array
            - "null"
        wal_growth_bytes_per_second:
          format: int64
          minimum: 0
          type: integer
        wal_held_bytes:
          format: int64
          minimum: 0
          type: integer
        wal_limit_bytes:
          format: int64
          minimum: 0
          type: integer
        wal_limit_name:
          type: string
        wal_seconds_left:
          format: int64
          minimum: 0
          type:
            - integer
            - "null"
      required:
        - source
        - archive
        - running
        - suspended
        - lsn
        - lag_bytes
        - lag_seconds
        - gaps
        - losses
        - tables
        - wal_held_bytes
        - wal_growth_bytes_per_second
        - wal_limit_bytes
        - wal_seconds_left
      type: object
    TablePosition:
      additionalProperties: false
      properties:
        oldest:
          type: string
        table:
          type: string
      required:
        - table
        - oldest
      type: object
    TableStatus:
      additionalProperties: false
      properties:
        last_proof:
          $ref: "#/components/schemas/LedgerProof"
        name:
          type: string
        next_expiry:
          type: string
        retired:
          format: int64
          type: integer
        segments:
          format: int64
          type: integer
        shortened_views:
          items:
            type: string
          type:
            - array
            - "null"
        state:
          type: string
        troubles:
          items:
            type: string
          type:
            - array
            - "null"
        unproven:
          format: int64
          type: integer
      required:
        - name
        - state
        - segments
        - retired
        - unproven
        - last_proof
        - next_expiry
        - troubles
      type: object
    TaskRequest:
      additionalProperties: false
      properties:
        limit:
          format: int64
          type: integer
        now:
          type: string
        partition:
          type: string
        scheduled:
          type: boolean
      type: object
    TaskSubtask:
      additionalProperties: false
      properties:
        bytes_freed:
          format: int64
          type: integer
        reason:
          type: string
        rows:
          format: int64
          type: integer
        seconds:
          format: double
          type: number
        segment:
          type: string
        state:
          type: string
      required:
        - segment
        - state
        - rows
        - bytes_freed
        - seconds
        - reason
      type: object
    TaskTask:
      additionalProperties: false
      properties:
        bytes_freed:
          format: int64
          type: integer
        ended:
          format: date-time
          type:
            - string
            - "null"
        id:
          format: int64
          type: integer
        reason:
          type: string
        request:
          $ref: "#/components/schemas/TaskRequest"
        rows:
          format: int64
          type: integer
        started:
          format: date-time
          type: string
        state:
          type: string
        subtasks:
          items:
            $ref: "#/components/schemas/TaskSubtask"
          type:
            - array
            - "null"
        table:
          type: string
      required:
        - id
        - table
        - request
        - state
        - started
        - ended
        - reason
        - rows
        - bytes_freed
      type: object
    Tie:
      additionalProperties: false
      properties:
        join:
          additionalProperties:
            type: string
          type: object
        table:
          type: string
      required:
        - table
        - join
      type: object
    Timeline:
      additionalProperties: false
      properties:
        bytes_freed:
          format: int64
          type: integer
        notes:
          items:
            type: string
          type:
            - array
            - "null"
        partitions:
          items:
            $ref: "#/components/schemas/Partition"
          type:
            - array
            - "null"
        table:
          type: string
      required:
        - table
        - partitions
        - bytes_freed
        - notes
      type: object
    Verified:
      additionalProperties: false
      properties:
        differences:
          items:
            $ref: "#/components/schemas/Difference"
          type:
            - array
            - "null"
        result:
          type: string
        rows:
          format: int64
          minimum: 0
          type: integer
        table:
          type: string
        troubles:
          items:
            type: string
          type:
            - array
            - "null"
      required:
        - table
        - result
        - rows
        - differences
        - troubles
      type: object
  securitySchemes:
    token:
      scheme: bearer
      type: http
info:
  description: A GET takes either token and changes nothing. All else takes the operator's.
  title: pgsilt
  version: "1"
openapi: 3.1.0
paths:
  /api/audit:
    get:
      operationId: get-audit
      parameters:
        - description: As in SQL.
          explode: false
          in: query
          name: table
          required: true
          schema:
            description: As in SQL.
            maxLength: 300
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AuditReport"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Check the archive against a table's receipts
  /api/catalog:
    get:
      operationId: get-catalog
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/Outline"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The source's tables and foreign keys
  /api/changes:
    get:
      operationId: get-changes
      parameters:
        - explode: true
          in: query
          name: table
          required: true
          schema:
            items:
              type: string
            type:
              - array
              - "null"
        - description: An LSN or a time. The default is the consumer's position, or the oldest valid one.
          explode: false
          in: query
          name: from
          schema:
            description: An LSN or a time. The default is the consumer's position, or the oldest valid one.
            type: string
        - description: An LSN or a time. The default is the current position.
          explode: false
          in: query
          name: to
          schema:
            description: An LSN or a time. The default is the current position.
            type: string
        - explode: false
          in: query
          name: net
          schema:
            type: boolean
        - explode: false
          in: query
          name: snapshot
          schema:
            type: boolean
        - description: Start at this consumer's position, which stays as it is.
          explode: false
          in: query
          name: consumer
          schema:
            description: Start at this consumer's position, which stays as it is.
            type: string
      responses:
        "200":
          content:
            application/x-ndjson: {}
          description: One change on each line
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The change feed, as lines of JSON. The header Pgsilt-Position says how far it reaches; 410 means resync needed
  /api/consumers:
    get:
      operationId: get-consumers
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/Consumer"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: How far each consumer is
  /api/consumers/{name}/ack:
    post:
      operationId: post-consumers-name-ack
      parameters:
        - in: path
          name: name
          required: true
          schema:
            type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-consumers-name-ackRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/None"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Set a consumer's position
  /api/events:
    get:
      operationId: get-events
      responses:
        "200":
          content:
            text/event-stream:
              schema:
                description: Each oneOf object in the array represents one possible Server Sent Events (SSE) message, serialized as UTF-8 text according to the SSE specification.
                items:
                  oneOf:
                    - properties:
                        data:
                          $ref: "#/components/schemas/Sample"
                        event:
                          const: sample
                          description: The event name.
                          type: string
                        id:
                          description: The event ID.
                          oneOf:
                            - type: integer
                            - type: string
                        retry:
                          description: The retry time in milliseconds.
                          type: integer
                      required:
                        - data
                        - event
                      title: Event sample
                      type: object
                    - properties:
                        data:
                          $ref: "#/components/schemas/TaskTask"
                        event:
                          const: task
                          description: The event name.
                          type: string
                        id:
                          description: The event ID.
                          oneOf:
                            - type: integer
                            - type: string
                        retry:
                          description: The retry time in milliseconds.
                          type: integer
                      required:
                        - data
                        - event
                      title: Event task
                      type: object
                title: Server Sent Events
                type: array
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A sample every two seconds, and each task when it changes
  /api/leases:
    get:
      operationId: get-leases
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/LeaseResource"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Who has each resource, and who waits
    post:
      operationId: post-leases
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-leasesRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/LeaseLease"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Wait for a lease
  /api/leases/release:
    post:
      operationId: post-leases-release
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-leases-releaseRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/None"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: End a lease
  /api/leases/renew:
    post:
      operationId: post-leases-renew
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-leases-renewRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/LeaseLease"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Extend a lease
  /api/pause:
    post:
      operationId: post-pause
      parameters:
        - explode: false
          in: query
          name: what
          schema:
            default: retention
            enum:
              - retention
              - mirroring
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/None"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Pause retention, or mirroring too
  /api/plan:
    get:
      operationId: get-plan
      parameters:
        - explode: true
          in: query
          name: table
          schema:
            items:
              type: string
            type:
              - array
              - "null"
        - description: Judge as at this time.
          explode: false
          in: query
          name: now
          schema:
            description: Judge as at this time.
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Retained"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: What retention would do
  /api/policy/preview:
    post:
      operationId: post-policy-preview
      parameters:
        - description: Also plan it, which runs its SQL on the source.
          explode: false
          in: query
          name: evaluate
          schema:
            description: Also plan it, which runs its SQL on the source.
            type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ConfigDraft"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Preview"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Check a retention policy, and write it as YAML
  /api/positions:
    get:
      operationId: get-positions
      parameters:
        - explode: true
          in: query
          name: table
          schema:
            items:
              type: string
            type:
              - array
              - "null"
        - description: An LSN or a time, to map to the other.
          explode: false
          in: query
          name: at
          schema:
            description: An LSN or a time, to map to the other.
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Positions"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The feed's current and oldest valid positions
  /api/receipts:
    get:
      operationId: get-receipts
      parameters:
        - explode: false
          in: query
          name: table
          schema:
            maxLength: 300
            type: string
        - explode: false
          in: query
          name: limit
          schema:
            default: 200
            format: int64
            maximum: 10000
            minimum: 1
            type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/ChangeReceipt"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The latest removals and restores
  /api/resume:
    post:
      operationId: post-resume
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/None"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: End a pause
  /api/retain:
    post:
      operationId: post-retain
      parameters:
        - description: Let a table's first run remove over half of its rows.
          explode: false
          in: query
          name: "yes"
          schema:
            description: Let a table's first run remove over half of its rows.
            type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-retainRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Retained"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Prove and remove what is due; without execute, only plan
  /api/samples:
    get:
      operationId: get-samples
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/Sample"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Lag and throughput over the last hour
  /api/session:
    get:
      operationId: get-session
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Session"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Who is asking
  /api/status:
    get:
      operationId: get-status
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Status"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The pipeline's health; while the archive is down, what the source can tell
  /api/tasks:
    get:
      operationId: get-tasks
      parameters:
        - explode: false
          in: query
          name: limit
          schema:
            default: 50
            format: int64
            maximum: 1000
            minimum: 1
            type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/TaskTask"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: The latest runs of retention
  /api/tasks/{id}:
    get:
      operationId: get-tasks-id
      parameters:
        - in: path
          name: id
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/TaskTask"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: A task with its subtasks
  /api/tasks/{id}/cancel:
    post:
      operationId: post-tasks-id-cancel
      parameters:
        - in: path
          name: id
          required: true
          schema:
            format: int64
            type: integer
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/None"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Stop a task
  /api/tasks/{id}/retry:
    post:
      operationId: post-tasks-id-retry
      parameters:
        - in: path
          name: id
          required: true
          schema:
            format: int64
            type: integer
        - description: Let a table's first run remove over half of its rows.
          explode: false
          in: query
          name: "yes"
          schema:
            description: Let a table's first run remove over half of its rows.
            type: boolean
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Retained"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Run a task's request again
  /api/timeline:
    get:
      operationId: get-timeline
      parameters:
        - description: As in SQL.
          explode: false
          in: query
          name: table
          required: true
          schema:
            description: As in SQL.
            maxLength: 300
            type: string
      responses:
        "200":
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Timeline"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: "A table's partitions: retired, held, due and live"
  /api/verify:
    post:
      operationId: post-verify
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Post-verifyRequest"
        required: true
      responses:
        "200":
          content:
            application/json:
              schema:
                items:
                  $ref: "#/components/schemas/Verified"
                type:
                  - array
                  - "null"
          description: OK
        default:
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/ErrorModel"
          description: Error
      summary: Compare source and archive by value
security:
  - token: []
