"""Tenants, and how much of its rate each has used."""

from sqlalchemy import BigInteger

from mailsvc.store.tables.base import KEY, Model, column, table_of


class TenantRow(Model, table=True):
    __tablename__ = "mailsvc_tenants"

    id: str = column(KEY, primary_key=True)
    #: JSON, as the API has it.
    definition: str = column()


class TenantRateRow(Model, table=True):
    """Locking this row serialises the use of a tenant's rate, and the parking of its mail."""

    __tablename__ = "mailsvc_tenant_rates"

    #: Not a foreign key: a tenant in the config file has no row.
    tenant: str = column(KEY, primary_key=True)
    #: JSON: the attempts of the last period, as pairs of an instant and a count.
    spent: str = column()
    #: The job that releases its parked mail. Null while none is parked.
    job_id: int | None = column(BigInteger)


tenants = table_of(TenantRow)
tenant_rates = table_of(TenantRateRow)
