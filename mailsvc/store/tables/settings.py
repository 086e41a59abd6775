"""What operators change while the service runs. Every process keeps these in memory."""

from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary

from mailsvc.store.tables.base import KEY, SERIAL, Model, column, index, table_of


class ClusterRow(Model, table=True):
    """The one row, with id 1, that all processes on a database share."""

    __tablename__ = "mailsvc_cluster"

    id: int = column(Integer, primary_key=True)
    #: Rises with every change to anything that processes keep in memory.
    version: int = column(BigInteger)
    #: Tells whether a process has the secret key that the database was written with.
    key_check: str = column()
    #: The paused priorities, comma-separated.
    paused: str = column()
    maintained_at: int = column(BigInteger)
    #: JSON: how often each section of the cache has changed. Null until one has.
    section_versions: str | None = column()


class SettingRow(Model, table=True):
    __tablename__ = "mailsvc_settings"

    name: str = column(KEY, primary_key=True)
    #: JSON.
    value: str = column()


class ProviderRow(Model, table=True):
    """A provider saved live, or the live changes to one that was declared at boot."""

    __tablename__ = "mailsvc_providers"

    name: str = column(KEY, primary_key=True)
    #: Encrypted JSON. Null for a provider declared at boot.
    sealed_fields: bytes | None = column(LargeBinary)
    #: For a provider declared at boot: whether it was switched on or off live.
    enabled: bool | None = column(Boolean)
    #: Encrypted JSON: secrets that the provider itself replaced, such as a refresh token.
    sealed_rotations: bytes | None = column(LargeBinary)
    #: Rises each time an operator saves it, which closes its breaker in every process.
    revision: int = column(Integer)
    created_at: int = column(BigInteger)


class TemplateRow(Model, table=True):
    __tablename__ = "mailsvc_templates"

    name: str = column(KEY, primary_key=True)
    #: Empty for the default variant.
    locale: str = column(KEY, primary_key=True)
    #: JSON.
    source: str = column()
    #: JSON: the variables that its preview is shown with.
    example: str | None = column()


class TemplateVersionRow(Model, table=True):
    """A variant as it was before it was saved again."""

    __tablename__ = "mailsvc_template_versions"
    __table_args__ = (
        index("template_versions_by_name", "name", "locale", "id"),
        {"sqlite_autoincrement": True},
    )

    id: int = column(SERIAL, primary_key=True)
    name: str = column(KEY)
    locale: str = column(KEY)
    source: str = column()
    example: str | None = column()
    replaced_at: int = column(BigInteger)
    replaced_by: str = column()


class DkimKeyRow(Model, table=True):
    __tablename__ = "mailsvc_dkim_keys"

    domain: str = column(KEY, primary_key=True)
    selector: str = column()
    sealed_key: bytes = column(LargeBinary)
    created_at: int = column(BigInteger)


class AuditRow(Model, table=True):
    __tablename__ = "mailsvc_audit"

    id: str = column(KEY, primary_key=True)
    created_at: int = column(BigInteger)
    actor: str = column()
    key_id: str | None = column()
    action: str = column()
    subject: str = column()
    detail: str | None = column()


cluster = table_of(ClusterRow)
settings = table_of(SettingRow)
providers = table_of(ProviderRow)
templates = table_of(TemplateRow)
dkim_keys = table_of(DkimKeyRow)
audit = table_of(AuditRow)
template_versions = table_of(TemplateVersionRow)
