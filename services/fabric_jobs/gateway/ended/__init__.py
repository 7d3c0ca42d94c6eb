"""The jobs that have ended: the newest in memory, and all others under `history/` in the store.

    history/volumes/<name>/records.gz    the records of jobs that ended one after another
    history/volumes/<name>/accounts.gz   what each of them used and waited for
    history/volumes/<name>/listings.gz   what a search goes by: their names, labels, owners and nodes
    history/indexes/<name>/<page>.gz     the ids of many volumes, sorted
    history/indexes/<name>/filter.gz     a Bloom filter of those ids
    history/indexes/<name>/contents.gz   where each page starts, and summaries of what the index covers

A name is a digest of every ending up to there. So any replica may write a file, twice does no harm, and a log
that was replaced or rewound never meets another's files. No file is changed or deleted, so a checkpoint or a
replica of any age finds all that it names.
"""
