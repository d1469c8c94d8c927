-- Routes each CT or endoscopy study from Orthanc to Hyoid when the study has stopped arriving.
-- List this file under "LuaScripts", and Hyoid under "DicomModalities", as orthanc.json shows.

-- The name of Hyoid's entry in "DicomModalities". Give that entry an AE title from Hyoid's
-- [[indications]] only if every routed study is of a known cancer of that site. In that case, also
-- keep an entry with the node's own AE title, or Orthanc will refuse the node's queries.
local HYOID = 'hyoid'

-- After Hyoid's results arrive, the study becomes stable again and is routed a second time. That is
-- safe, because Hyoid sees that nothing has changed. A late series or a correction reaches Hyoid in
-- the same way.
function OnStableStudy(studyId, tags, metadata)
  local wanted, has_images = {}, false
  for _, series in ipairs(ParseJson(RestApiGet('/studies/' .. studyId .. '/series'))) do
    local modality = series['MainDicomTags']['Modality']
    local is_image = modality == 'CT' or modality == 'ES'
    has_images = has_images or is_image
    -- A Key Object Selection document (KO) may be a note that rejects some of the images.
    if is_image or modality == 'KO' then
      table.insert(wanted, series['ID'])
    end
  end
  if has_images then
    -- Sent as a background job, so that a slow transfer does not delay Orthanc's other scripts.
    local request = { Resources = wanted, Synchronous = false }
    RestApiPost('/modalities/' .. HYOID .. '/store', DumpJson(request, true))
  end
end
