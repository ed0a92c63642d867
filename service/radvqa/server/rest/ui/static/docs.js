SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  // By default Swagger UI sends the schema's address to a public validator.
  validatorUrl: null,
});
