-- The rows of `steps` that come from a profile, and not from a Session's trace.
CREATE VIEW shared_profile_steps AS
FROM steps SEMI JOIN (FROM sources WHERE shared_is_profile(format)) USING (source_id);
