# Prometheus alert rules for mailsvc. Add this file to `rule_files`, and scrape /metrics under the
# job name `mailsvc` with a read_only key. Every process reports the same figures for the whole
# database, so the rules take the highest and fire once.
groups:
  - name: mailsvc
    rules:
      - alert: MailsvcDown
        expr: up{job="mailsvc"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The process is down, its database is away, or the scrape's key was revoked.

      - alert: MailsvcNoUsableProvider
        expr: max by (job) (mailsvc_providers_usable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No provider can take mail
          description: Mail waits until it expires. Run `mailsvc doctor`.

      - alert: MailsvcProviderDown
        expr: max by (job, provider) (mailsvc_provider_state{state=~"down|broken"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The provider {{ $labels.provider }} is down"
          description: GET /providers has its last reply and a hint.

      - alert: MailsvcQueueBehind
        expr: >
          max by (job) (mailsvc_queue_oldest_wait_seconds{kind="email.send"}) > 900
          unless on (job) max by (job) (mailsvc_queue_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail has been due for {{ $value | humanizeDuration }}"
          description: No worker is running, the providers cannot keep up, or a server defers it.

      - alert: MailsvcMailDeferred
        expr: max by (job) (mailsvc_queue_deferred) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} emails keep being deferred"
          description: The console's queue shows what the servers answer.

      - alert: MailsvcSlowDelivery
        expr: >
          histogram_quantile(0.5, max by (job, le) (rate(mailsvc_delivery_seconds_bucket[30m])))
          > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Half of the mail takes over five minutes to go
          description: Look for deferrals in the log, or for a provider at its rate.

      - alert: MailsvcManyFailures
        expr: >
          max by (job) (increase(mailsvc_emails_total{status="failed"}[30m])) >
          5 + 0.05 * max by (job) (increase(mailsvc_emails_total{status="sent"}[30m]))
        labels: {severity: warning}
        annotations:
          summary: More than one email in twenty is failing
          description: "`mailsvc queue failed` lists the reasons."

      - alert: MailsvcBounces
        expr: >
          max by (job) (increase(mailsvc_email_news_total{type="bounced"}[1d])) >
          2 + 0.04 * max by (job) (increase(mailsvc_emails_total{status="sent"}[1d]))
        labels: {severity: warning}
        annotations:
          summary: Bounces are near one email in twenty
          description: Providers suspend senders for this. The console's figures show which mail.

      - alert: MailsvcComplaints
        expr: >
          max by (job) (increase(mailsvc_email_news_total{type="complained"}[1d])) >
          2 + 0.001 * max by (job) (increase(mailsvc_emails_total{status="sent"}[1d]))
        labels: {severity: warning}
        annotations:
          summary: More than one email in a thousand is reported as spam
          description: Providers suspend senders for this. Check who is being mailed, and why.

      - alert: MailsvcNewDeadLetters
        expr: max by (job) (delta(mailsvc_queue_dead_letters[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: There are new dead letters
          description: Fix the cause, then `mailsvc queue replay`.

      - alert: MailsvcJobsStuck
        expr: max by (job) (mailsvc_queue_stuck) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs are stuck"
          description: A worker died and none is left to take over, or a server is not answering.

      - alert: MailsvcPaused
        expr: max by (job, priority) (mailsvc_queue_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.priority }} mail has been paused for an hour"
          description: "`mailsvc queue resume` releases it."

      # Three runs missed, at the default MAILSVC_MAINTENANCE_SECONDS.
      - alert: MailsvcRetentionNotRunning
        expr: min by (job) (mailsvc_maintenance_age_seconds) > 3 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nothing has been pruned for three hours
          description: Retention runs in processes that have a worker, and none is running.
