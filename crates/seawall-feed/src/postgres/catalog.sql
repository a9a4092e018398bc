-- Lists each captured table with its descendants. The query locks none of those tables, so a
-- migration cannot block the query. $1 has the exact table names, $2 has the case-folded table
-- names, and $3 is the name of the publication.
WITH RECURSIVE tree(table_number, depth, oid) AS (
    SELECT table_number, 0, coalesce(to_regclass(exact), to_regclass(folded))::oid
    FROM unnest($1, $2) WITH ORDINALITY AS captured(exact, folded, table_number)
    UNION
    SELECT table_number, depth + 1, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT
    table_number,
    class.oid,
    format('%I.%I', nspname, relname) AS name,
    relkind::text AS kind,
    relpersistence = 'p' AS is_logged,
    pg_has_role(relowner, 'USAGE') AS is_owned,
    coalesce(columns, '{}') AS columns,
    coalesce(generated, '{}') AS generated,
    coalesce(identity, '{}') AS identity,
    coalesce(has_unpublished_identity, false) AS has_unpublished_identity,
    coalesce(puballtables, false) OR membership.oid IS NOT NULL AS is_published,
    coalesce(to_jsonb(membership) ->> 'prqual', to_jsonb(membership) ->> 'prattrs') IS NOT NULL AS is_filtered,
    -- The input of the stored schema hash, which must be the same in every release.
    -- The xmin of a catalog row reveals even a change that was later reverted. The xmin of the
    -- table's row type changes with a rename but, unlike the xmin in pg_class, not with a GRANT or
    -- a VACUUM FULL.
    concat_ws(' ', class.oid, type.xmin, row_versions, publication.xmin, membership.oid, ';') AS schema_hash_input
FROM tree
JOIN pg_class AS class ON class.oid = tree.oid
JOIN pg_namespace ON pg_namespace.oid = relnamespace
LEFT JOIN pg_type AS type ON type.oid = reltype
LEFT JOIN pg_publication AS publication ON pubname = $3
LEFT JOIN pg_publication_rel AS membership ON prpubid = publication.oid AND prrelid = class.oid
CROSS JOIN LATERAL (
    SELECT
        array_agg(attname::text ORDER BY attnum) AS columns,
        array_agg(attname::text) FILTER (WHERE attgenerated <> '') AS generated,
        array_agg(attname::text) FILTER (WHERE is_in_identity) AS identity,
        current_setting('server_version_num')::int >= 180000 AND bool_or(
            is_in_identity AND attgenerated::text NOT IN ('', coalesce(to_jsonb(publication) ->> 'pubgencols', 's'))
        ) AS has_unpublished_identity,
        string_agg(attribute.xmin::text, ',' ORDER BY attnum) AS row_versions
    FROM pg_attribute AS attribute, LATERAL (
        SELECT relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index
            WHERE indrelid = class.oid AND indisvalid AND indimmediate
                AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
                AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        ) AS is_in_identity
    ) AS identity_flag
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
) AS attributes
ORDER BY table_number, depth, class.oid
