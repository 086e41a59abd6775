"""The database engine, its writer and the tables. Queries live beside their feature."""
